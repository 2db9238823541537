/* Megatron's scalars in logger.tensorboard_dir, a file for each leg of a run. */
#pragma once

#include "base/output.h"
#include "checkpoint/state/resume.h"
#include "report/result.h"

/* Starts as {0}, and then writes nothing. */
typedef struct {
    const pt_plan *plan; /* NULL unless `file` is open. */
    pt_output file;
    int64_t first;                      /* The update that this leg starts after, */
    bool was_evaluated[PT_SPLIT_COUNT]; /* and what earlier legs wrote for it. */
} pt_tensorboard;

/* Takes out of the run's earlier files what this leg will do again. The arena outlives the board.
 * Close it whatever this returns. */
pt_status pt_tensorboard_open(pt_tensorboard *board, pt_arena *arena, const pt_plan *plan,
                              const pt_origin *origin, pt_error *err);
void pt_tensorboard_close(pt_tensorboard *board);

pt_status pt_tensorboard_update(pt_tensorboard *board, const pt_update_result *result,
                                pt_error *err);
pt_status pt_tensorboard_evaluation(pt_tensorboard *board, pt_progress progress, pt_split split,
                                    double loss, pt_error *err);

/* Waits until the file is on the disk, so that no crash leaves a gap before a checkpoint. */
pt_status pt_tensorboard_sync(pt_tensorboard *board, pt_error *err);
