/* The actions around the step's one decision: the loss scale before it, the norm for it, and the
 * amax history after it. */
#pragma once

#include "exec/executor.h"

void pt_step_clear_totals(const pt_executor *executor, pt_stream *stream);
void pt_step_scale_loss(const pt_executor *executor, pt_stream *stream);

/* These two take the index of a unit. */
void pt_step_sum_copies(const pt_executor *executor, pt_stream *stream, int index);
void pt_step_add_squares(const pt_executor *executor, pt_stream *stream, int index);

void pt_step_sum_totals(const pt_executor *executor, pt_stream *stream);
void pt_step_queue_decision(const pt_executor *executor, pt_stream *stream);
void pt_step_track_amaxes(const pt_executor *executor, pt_stream *stream);
