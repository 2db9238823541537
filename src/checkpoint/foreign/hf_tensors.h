/* The tensors of an exported model, and how each is made from the run's. */
#pragma once

#include "base/output.h"
#include "checkpoint/foreign/hf_form.h"
#include "checkpoint/foreign/hf_stored.h"

/* Supplies the run's weights. `tensor` is a row of the form's trained model, and `box` is in its
 * flat elements. The values fill `values` without gaps. */
typedef struct {
    pt_status (*read)(void *context, const pt_tensor *tensor, pt_box box, float *values,
                      pt_error *err);
    void *context;
} pt_hf_values;

/* Says where one exported tensor comes from: a trained tensor, a stored one that passes through, or
 * with neither, zeros. */
typedef struct {
    const pt_tensor *tensor;
    int64_t first; /* The part starts at this flat element of `tensor`. */
    pt_hf_stored passed;
    pt_hf_part part;

    /* The part's first `n_paired_rows` are heads of `head_rows`. The first `rotated_rows` of each
     * are written even rows first, which turns RoPE's interleaved pairs into halves. */
    int64_t n_paired_rows, head_rows, rotated_rows;
    float addend;
    int64_t n_scaled_rows; /* This many leading rows are multiplied by `factor`. */
    double factor;
} pt_hf_source;

/* Folds into a part of `tensor` what the exported config.json cannot say. */
void pt_hf_tensors_fold(const pt_hf_form *form, pt_hf_source *source, const pt_tensor *tensor);

/* Returns where one of our rows lies among the stored ones. */
int64_t pt_hf_source_row(const pt_hf_source *source, int64_t row);

typedef struct {
    pt_stored_tensor *stored; /* These have their names, types, shapes and `bytes`. */
    pt_hf_source *sources;    /* Each stored tensor has one source. */
    int64_t count;
} pt_hf_tensors;

/* Lists fp32 tensors before 16-bit ones, so that each is aligned in its file. The result lives in
 * `arena`. */
pt_hf_tensors pt_hf_tensors_list(pt_arena *arena, const pt_hf_form *form, pt_dtype dtype);

/* Appends the tensors, whose offsets are set, to the file. */
pt_status pt_hf_tensors_write(pt_hf_tensors tensors, pt_hf_values values, pt_output *output,
                              pt_error *err);
