/* The tensors of an exported model, and how each is made from a checkpoint's array. */
#pragma once

#include "base/output.h"
#include "base/safetensors.h"
#include "checkpoint/foreign/hf_form.h"
#include "checkpoint/format/reader.h"

/* A source is the rows of a checkpoint's array that make one exported tensor. Each element of a
 * vector counts as a row. */
typedef struct {
    const pt_saved_array *array; /* NULL makes a tensor of zeros. */
    int64_t first, rows, cols;   /* `first` is an index into the flattened array. */
    bool transposed;
    /* Unless this is 0, each head of so many rows is written even rows first, which turns RoPE's
     * interleaved pairs into halves. */
    int64_t head_rows;
    float addend;
    int64_t n_scaled_rows; /* This many leading rows are multiplied by `factor`. */
    double factor;
} pt_hf_source;

typedef struct {
    pt_stored_tensor *stored; /* These have their names, types, shapes and `bytes`. */
    pt_hf_source *sources;    /* Each stored tensor has one source. */
    int64_t count;
} pt_hf_tensors;

/* Lists fp32 tensors before bf16 ones, so that each is aligned in its file. The result lives in
 * `arena`. */
pt_status pt_hf_tensors_list(pt_hf_tensors *out, pt_arena *arena, const pt_hf_form *form,
                             const pt_reader *reader, pt_dtype dtype, pt_error *err);

/* Appends the tensors, whose offsets are set, to the file. */
pt_status pt_hf_tensors_write(pt_hf_tensors tensors, pt_reader *reader, pt_output *output,
                              pt_error *err);
