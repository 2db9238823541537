#include "train/initialise.h"

#include "base/count.h"
#include "model/rope.h"

enum { STAGING_FLOATS = 1 << 18 };

typedef struct {
    const pt_executor *executor;
    float *staging;
    int64_t capacity;
    pt_event *done;
} uploader;

/* Waits, so that the staging memory can be filled again. */
static pt_status upload(const uploader *u, float *to, int64_t count, pt_error *err)
{
    pt_device *device = u->executor->device;
    pt_transfer_op transfer = {to, u->staging, count * (int64_t)sizeof *to};
    pt_launch(device->main, &(pt_op){PT_OP_TRANSFER, .transfer = transfer});
    device->api->record(device->main, u->done);
    return device->api->sync(device, u->done, err);
}

static pt_status upload_rope_table(const uploader *u, pt_error *err)
{
    const pt_plan *plan = u->executor->plan;
    int64_t width = pt_rope_width(&plan->config->model), length = plan->config->dataset.seq_length;
    float *table = pt_executor_buffer(u->executor, plan->rope_table);
    for (int64_t first = 0; width && first < length; first += u->capacity / width) {
        int64_t count = pt_min(u->capacity / width, length - first);
        pt_rope_fill(&plan->config->model, first, count, u->staging);
        PT_TRY(upload(u, table + first * width, count * width, err));
    }
    return PT_OK;
}

/* Both fill the row `out` with a tensor's elements from `first`. */
static pt_status import(const uploader *u, const pt_hf_weights *imported, int tensor, int64_t first,
                        pt_matrix out, pt_error *err)
{
    for (int64_t done = 0; done < out.cols; done += u->capacity) {
        int64_t count = pt_min(u->capacity, out.cols - done);
        PT_TRY(pt_hf_weights_read(imported, tensor, first + done, count, u->staging, err));
        PT_TRY(upload(u, (float *)out.data + done, count, err));
    }
    return PT_OK;
}

static void draw(const pt_executor *executor, const pt_tensor *tensor, int64_t first, pt_matrix out)
{
    uint64_t key = pt_random_named((uint64_t)executor->plan->config->rng.seed, tensor->name);
    pt_fill_op fill = {out, tensor->init_mean, tensor->init_std, key, first};
    pt_launch(executor->device->main, &(pt_op){PT_OP_FILL, .fill = fill});
}

static pt_status fill_unit(const uploader *u, const pt_hf_weights *imported, int unit,
                           pt_error *err)
{
    const pt_executor *executor = u->executor;
    const pt_plan *plan = executor->plan;
    const pt_unit_buffers *buffers = &plan->unit_buffers[unit];
    pt_axes owned = plan->placement.optimizer;
    pt_range shard = pt_executor_shard(executor, unit, owned);
    pt_matrix master = pt_executor_piece(executor, unit, (pt_piece){buffers->master, owned});

    for (int i = 0; i < plan->units[unit].n_tensors; i++) {
        int row = plan->units[unit].first_tensor + i;
        const pt_tensor *tensor = &plan->model.tensors[row];
        pt_range part = pt_shard_overlap(shard, tensor);
        if (!part.count)
            continue;
        pt_matrix out = pt_matrix_cols(master, part.first - shard.first, part.count);
        if (imported)
            PT_TRY(import(u, imported, row, part.first - tensor->offset, out, err));
        else
            draw(executor, tensor, part.first - tensor->offset, out);
    }
    if (buffers->master != buffers->weights) {
        pt_matrix weights = pt_executor_piece(executor, unit, (pt_piece){buffers->weights, owned});
        pt_launch(executor->device->main, &(pt_op){PT_OP_COPY, .copy = {weights, master, false}});
    }
    return PT_OK;
}

pt_status pt_initialise(const pt_executor *executor, const pt_hf_weights *imported, pt_error *err)
{
    pt_device *device = executor->device;
    uploader u = {.executor = executor,
                  .capacity =
                      pt_max(STAGING_FLOATS, pt_rope_width(&executor->plan->config->model))};
    void *staging = NULL;
    PT_TRY(device->api->alloc(device, PT_STAGING_MEMORY, u.capacity * (int64_t)sizeof(float),
                              &staging, err));
    u.staging = staging;
    PT_TRY(device->api->new_event(device, &u.done, err));

    PT_TRY(upload_rope_table(&u, err));
    for (int unit = 0; unit < executor->plan->n_units; unit++)
        PT_TRY(fill_unit(&u, imported, unit, err));
    return PT_OK;
}
