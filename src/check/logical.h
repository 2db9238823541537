/* Reads what a rank holds of a logical tensor, whatever the layout and the device. */
#pragma once

#include "exec/executor.h"

typedef enum {
    PT_READ_GRADIENT, /* The last update's, unscaled and unclipped. */
    PT_READ_MASTER,
    PT_READ_MOMENTUM, /* Without any block's scale; zeros for a tensor that has none. */
} pt_readable;

/* Between lists. Of `values`, the whole of a row of the tensor table, it overwrites the elements
 * that this rank updates, and counts them. */
pt_status pt_logical_read(const pt_executor *executor, pt_readable what, int row, float *values,
                          int64_t *count, pt_error *err);
