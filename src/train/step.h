/* The actions that turn reduced gradients into new weights. */
#pragma once

#include "train/executor.h"

void pt_step_clear_totals(const pt_executor *executor, pt_stream *stream);
void pt_step_sum_copies(const pt_executor *executor, pt_stream *stream, const pt_move_action *move);
void pt_step_add_squares(const pt_executor *executor, pt_stream *stream,
                         const pt_move_action *move);
void pt_step_sum_totals(const pt_executor *executor, pt_stream *stream);
void pt_step_queue_decision(const pt_executor *executor, pt_stream *stream);
void pt_step_update(const pt_executor *executor, pt_stream *stream, const pt_move_action *move);
