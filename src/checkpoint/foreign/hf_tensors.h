/* The tensors of an exported model, and how each is made from a checkpoint's array. */
#pragma once

#include "base/output.h"
#include "base/safetensors.h"
#include "checkpoint/foreign/hf_form.h"
#include "checkpoint/format/reader.h"

/* Rows of an array. Each element of a vector counts as a row. */
typedef struct {
    const pt_saved_array *array; /* NULL for zeros. */
    int64_t first, rows, cols;   /* `first` is a flat element. */
    bool transposed;
    int64_t head_rows; /* Unless 0, each run of so many gives its even rows, and then its odd. */
    float addend;
    int64_t n_scaled_rows; /* The first so many are multiplied by `factor`. */
    double factor;
} pt_hf_source;

typedef struct {
    pt_stored_tensor *stored; /* With names, types, shapes and `bytes`, */
    pt_hf_source *sources;    /* and one of these for each. */
    int64_t count;
} pt_hf_tensors;

/* The widest come first, so that each is aligned in its file. The result lives in `arena`. */
pt_status pt_hf_tensors_list(pt_hf_tensors *out, pt_arena *arena, const pt_hf_form *form,
                             const pt_reader *reader, pt_dtype dtype, pt_error *err);

/* Appends the tensors, whose offsets are set, to the file. */
pt_status pt_hf_tensors_write(pt_hf_tensors tensors, pt_reader *reader, pt_output *output,
                              pt_error *err);
