/* Reads a rank's shard of the moments and the amax history from a checkpoint, in whatever types
 * either has them. What the checkpoint lacks stays zero. */
#pragma once

#include "checkpoint/format/reader.h"
#include "exec/executor.h"

pt_status pt_restore_moments(const pt_executor *executor, pt_reader *saved, pt_error *err);
pt_status pt_restore_amaxes(const pt_executor *executor, pt_reader *saved, pt_error *err);

/* Zeroes the moments and the amax history, since an older checkpoint may lack what a damaged one
 * gave. */
pt_status pt_restore_nothing(const pt_executor *executor, pt_error *err);
