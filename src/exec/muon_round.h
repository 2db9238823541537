/* Carries out one of Muon's rounds on one rank. */
#pragma once

#include "exec/executor.h"

/* Returns the all-to-all counts for pt_executor's `muon_shares`. */
int64_t **pt_muon_round_shares(pt_arena *arena, const pt_muon_plan *plan);

/* Queues a round. Collective over the pipeline stage. */
void pt_muon_round_queue(const pt_executor *executor, pt_stream *stream, pt_round_action action);
