/* Reads what a Megatron checkpoint holds besides tensors: its counters, its schedule, its loss
 * scale and Megatron-LM's arguments. */
#pragma once

#include "checkpoint/format/manifest.h"
#include "checkpoint/megatron/chunks.h"

/* `record` is this run's configuration, from pt_record_of(). This writes the checkpoint's schedule
 * into it, and sets `*differences` to the model's keys that contradict the saved arguments, or to
 * NULL. */
pt_status pt_megatron_progress(pt_progress *out, const char **differences, json_t *record,
                               pt_chunk_reader *reader, const pt_torch_index *index,
                               const pt_config *config, pt_error *err);
