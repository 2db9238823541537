/* The optimizer step's actions other than the updates: loss scaling, the gradient norm, the
 * decision to clip or skip, and the FP8 amax history. */
#pragma once

#include "exec/executor.h"

void pt_step_clear_totals(const pt_executor *executor, pt_stream *stream);
void pt_step_scale_loss(const pt_executor *executor, pt_stream *stream);

/* These two functions take the index of a unit. */
void pt_step_sum_copies(const pt_executor *executor, pt_stream *stream, int index);
void pt_step_add_squares(const pt_executor *executor, pt_stream *stream, int index);

void pt_step_sum_totals(const pt_executor *executor, pt_stream *stream);
void pt_step_queue_decision(const pt_executor *executor, pt_stream *stream);
void pt_step_track_amaxes(const pt_executor *executor, pt_stream *stream);
