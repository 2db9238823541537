/* Keeps a folder from bringing files into training that other tools leave beside the corpus. */
#pragma once

#include "data/source.h"

/* Refuses llm.c's validation shard among its training shards, and a pair that Megatron merged
 * beside the partitions that it merged. */
pt_status pt_folder_check_source(const pt_source *source, pt_error *err);
