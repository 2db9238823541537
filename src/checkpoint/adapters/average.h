/* Reads the mean of the weights of one or more checkpoints, each with its adapters merged in. */
#pragma once

#include "checkpoint/adapters/merged.h"

/* It serves one thread, and holds only the box that is being read. One of {0} can be closed. */
typedef struct {
    pt_merged **terms;
    int count;
    pt_arena arena;
    double *sums;
    int64_t capacity;
} pt_average;

/* Borrows the readers, and refuses them unless they hold one model. `base_path` is as for
 * pt_merged_open(). Close `out` even after a failure. */
pt_status pt_average_open(pt_average *out, pt_reader *readers, int count, const char *base_path,
                          pt_error *err);
void pt_average_close(pt_average *average);

/* As pt_merged_read(). The sum is taken in fp64. */
pt_status pt_average_read(pt_average *average, const pt_tensor *tensor, pt_box box, float *values,
                          pt_error *err);
