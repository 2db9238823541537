/* Writes Megatron's scalars to logger.tensorboard_dir, in a new file each time that a run starts or
 * resumes. */
#pragma once

#include "base/output.h"
#include "checkpoint/state/resume.h"
#include "report/result.h"

/* A board of {0} writes nothing. */
typedef struct {
    const pt_plan *plan; /* NULL unless `file` is open. */
    pt_output file;
    int64_t first;                      /* The update that this process starts after. */
    bool was_evaluated[PT_SPLIT_COUNT]; /* That update's evaluations are already written. */
} pt_tensorboard;

/* Opens a new event file, and cuts from the run's earlier ones the updates that will be repeated.
 * The arena must outlive the board. Call pt_tensorboard_close() even after a failure. */
pt_status pt_tensorboard_open(pt_tensorboard *board, pt_arena *arena, const pt_plan *plan,
                              const pt_origin *origin, pt_error *err);
void pt_tensorboard_close(pt_tensorboard *board);

pt_status pt_tensorboard_update(pt_tensorboard *board, const pt_update_result *result,
                                pt_error *err);
pt_status pt_tensorboard_evaluation(pt_tensorboard *board, pt_progress progress, pt_split split,
                                    const pt_evaluation *result, pt_error *err);

/* Waits until the file is on the disk, so that no crash leaves a gap before a checkpoint. */
pt_status pt_tensorboard_sync(pt_tensorboard *board, pt_error *err);
