/* A CUDA device on the stand-ins, and short ways to put work on it. */
#pragma once

#include "device/cuda/plugin.h"

extern const pt_cuda_export pt_cuda_entry;

typedef struct {
    pt_device *device;
    const pt_device_api *api;
    pt_stream *main, *side;
    pt_event *event;
    pt_error err;
} gpu;

/* Fails the test unless it opens. */
gpu open_gpu(int index);

void *take(gpu *g, pt_memory_kind kind, int64_t bytes);

/* One fp32 on the device, at first 0. */
pt_matrix new_cell(gpu *g);
void set_cell(pt_stream *stream, pt_matrix cell, float value);
void add_cell(pt_stream *stream, pt_matrix to, pt_matrix from);

/* Waits for the main stream. */
float read_cell(gpu *g, pt_matrix cell);

void transfer(pt_stream *stream, void *to, const void *from, int64_t bytes);

/* Both use g->event. */
void order(gpu *g, pt_stream *first, pt_stream *then);
pt_status finish(gpu *g, pt_stream *stream);
