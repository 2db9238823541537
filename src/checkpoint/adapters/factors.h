/* Where an adapter's factors, A and B, lie in their rows of the tensor table. */
#pragma once

#include <string.h>

#include "base/count.h"
#include "layout/tensor.h"

/* The output layer has this weight unless it is tied. */
#define PT_HEAD_WEIGHT "output_layer.weight"

static inline bool pt_factor_is_of_head(const pt_tensor *tensor)
{
    return pt_tensor_is_adapter(tensor) &&
           strncmp(tensor->name, "output_layer.", strlen("output_layer.")) == 0;
}

/* Returns the flat elements of a factor that serve one expert. A shared factor serves every expert
 * with all of them. */
static inline pt_range pt_factor_matrix(const pt_tensor *factor, int64_t expert)
{
    int64_t count = pt_tensor_count(factor) / pt_max(factor->n_experts, 1);
    return (pt_range){factor->n_experts ? expert * count : 0, count};
}

/* Returns the rows that the adapter adds to, within one matrix of its base. */
static inline pt_range pt_factor_base_rows(const pt_tensor *factor, const pt_tensor *base)
{
    pt_range rows = {0};
    for (int i = 0; i < factor->adapter.first_segment + factor->adapter.n_segments; i++)
        *(i < factor->adapter.first_segment ? &rows.first : &rows.count) +=
            base->segments[i] / base->cols;
    return rows;
}
