#include "cuda/device/gpu.h"

#include "support/files.h"

gpu open_gpu(int index)
{
    gpu g = {0};
    assert_ok(pt_cuda_entry.plugin->open(&g.device, (pt_cuda_options){.gpu = index}, &g.err),
              g.err);
    g.api = g.device->api;
    g.main = g.device->main;
    assert_ok(g.api->new_stream(g.device, &g.side, &g.err), g.err);
    assert_ok(g.api->new_event(g.device, &g.event, &g.err), g.err);
    return g;
}

void *take(gpu *g, pt_memory_kind kind, int64_t bytes)
{
    void *memory = NULL;
    assert_ok(g->api->alloc(g->device, kind, bytes, &memory, &g->err), g->err);
    return memory;
}

pt_matrix new_cell(gpu *g)
{
    return pt_matrix_of(take(g, PT_DEVICE_MEMORY, sizeof(float)), PT_F32, 1, 1);
}

void set_cell(pt_stream *stream, pt_matrix cell, float value)
{
    pt_launch(stream, &(pt_op){PT_OP_FILL, .fill = {cell, .mean = value}});
}

void add_cell(pt_stream *stream, pt_matrix to, pt_matrix from)
{
    pt_launch(stream, &(pt_op){PT_OP_COPY, .copy = {to, from, true}});
}

float read_cell(gpu *g, pt_matrix cell)
{
    float *value = take(g, PT_STAGING_MEMORY, sizeof *value);
    transfer(g->main, value, cell.data, sizeof *value);
    assert_ok(finish(g, g->main), g->err);
    return *value;
}

void transfer(pt_stream *stream, void *to, const void *from, int64_t bytes)
{
    pt_launch(stream, &(pt_op){PT_OP_TRANSFER, .transfer = {to, from, bytes}});
}

void order(gpu *g, pt_stream *first, pt_stream *then)
{
    g->api->record(first, g->event);
    g->api->wait(then, g->event);
}

pt_status finish(gpu *g, pt_stream *stream)
{
    g->api->record(stream, g->event);
    return g->api->sync(g->device, g->event, &g->err);
}
