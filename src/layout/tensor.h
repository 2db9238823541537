/* A row of the tensor table: all that is known of one logical tensor. Initialising, loading,
 * reduction, the norm and the update read this and nothing else. */
#pragma once

#include <stdint.h>

enum { PT_MAX_SEGMENTS = 3 };

typedef struct {
    const char *name;   /* Megatron's; docs/architecture.md lists them. */
    int64_t rows, cols; /* A linear layer's outputs by inputs; a vector has one row. */

    /* The lengths, in flat elements, of the parts that are fused one after another: all of q, of k
     * and of v, or gate and up. An unfused tensor has one. */
    int n_segments;
    int64_t segments[PT_MAX_SEGMENTS];

    float init_mean, init_std;
    float decay_mult;

    int unit;       /* Which flat buffer holds it, */
    int64_t offset; /* and from which element. */
} pt_tensor;

static inline int64_t pt_tensor_count(const pt_tensor *tensor)
{
    return tensor->rows * tensor->cols;
}
