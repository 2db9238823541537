/* Carries out one of Muon's rounds on one rank. */
#pragma once

#include "exec/executor.h"

/* For pt_executor's `muon_shares`. */
int64_t **pt_muon_round_shares(pt_arena *arena, const pt_muon_plan *plan);

/* Collective over the stage. */
void pt_muon_round_queue(const pt_executor *executor, pt_stream *stream, pt_round_action action);
