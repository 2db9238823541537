/* What the files that make cases share. */
#pragma once

#include "device/reference.h"
#include "device/trial.h"

static inline pt_matrix input(trial *t, int64_t rows, int64_t cols)
{
    return trial_input(t, trial_type(t), rows, cols);
}

static inline pt_matrix output(trial *t, int64_t rows, int64_t cols)
{
    return trial_output(t, trial_type(t), rows, cols);
}

static inline pt_matrix in_place(trial *t, int64_t rows, int64_t cols)
{
    return trial_changes(t, input(t, rows, cols));
}

static inline pt_matrix optional(trial *t, int64_t rows, int64_t cols)
{
    return trial_flip(t) ? input(t, rows, cols) : (pt_matrix){0};
}

static inline pt_matrix rescaled(pt_matrix m, double factor, double shift)
{
    for (int64_t row = 0; row < m.rows; row++)
        for (int64_t col = 0; col < m.cols; col++)
            put(m, row, col, get(m, row, col) * factor + shift);
    return m;
}

static inline void launch(trial *t, pt_op op)
{
    t->ops[t->n_ops++] = op;
}

static inline void differentiates(trial *t, pt_matrix result, pt_matrix dresult)
{
    t->result = result;
    t->dresult = dresult;
}

static inline pt_matrix gradient(trial *t, pt_matrix of, pt_matrix m, bool added)
{
    t->gradients[t->n_gradients++] = (trial_gradient){of, m, added};
    return m;
}

static inline pt_matrix weight_gradient(trial *t, pt_matrix weight)
{
    return weight.rows ? gradient(t, weight, in_place(t, weight.rows, weight.cols), true) : weight;
}
