/* A model's tensors twice over, as our table and as transformers stores them, to write and read. */
#pragma once

#include "checkpoint/foreign/hf_weights.h"
#include "support/files.h"

typedef struct {
    const char *name;   /* The name lacks "model." or "transformer.". */
    const char *dtype;  /* Any but F32 and F16 is written as BF16's bytes. */
    int64_t rows, cols; /* The file has this shape. A vector has no rows. */
    float *values;

    int tensor;    /* Which of ours it fills, or -1, */
    int64_t first; /* and from which element. */
    bool transposed;
    int64_t n_fused; /* Above 0, `rows` are stored as that many matrices. */
} hf_tensor;

typedef struct {
    pt_config config;
    pt_tensor *ours;
    int n_ours;
    hf_tensor *theirs;
    int n_theirs;
} hf_model;

/* Draws values that every dtype holds exactly, for a folder "model" that is not yet written. */
hf_model *hf_model_new(pt_model_config config, const char *dtype);

/* Stores each layer's experts in two tensors, as transformers 5 can. */
void hf_model_fuse_experts(hf_model *model);

/* Returns the tensor of that name, or a new vector of zeros if there is none. */
hf_tensor *hf_model_tensor(hf_model *model, const char *name);
void hf_model_drop(hf_model *model, const char *name);

/* Writes theirs[first, end) into the folder, with `prefix` before each name. */
void hf_model_write(const hf_model *model, const char *file, const char *prefix, int first,
                    int end);

/* Writes the header's length, the header, and `data_bytes` of `data`, or zeros if that is NULL. */
const char *write_safetensors(const char *name, const char *header, const void *data,
                              size_t data_bytes);
