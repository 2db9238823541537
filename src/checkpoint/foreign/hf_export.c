#include "checkpoint/foreign/hf_export.h"

#include "checkpoint/adapters/average.h"
#include "checkpoint/foreign/export_folder.h"
#include "checkpoint/foreign/hf_config.h"
#include "checkpoint/foreign/hf_tensors.h"

typedef struct {
    pt_arena arena;
    pt_hf_export *job;
    pt_reader *reader;
    pt_average weights;
    pt_hf_form form;
    pt_hf_tensors tensors;
    const char *draft;
} exporter;

/* Returns the tensors from `first` on that fit into one file. */
static pt_hf_tensors shard_from(const exporter *e, int64_t first)
{
    pt_hf_tensors shard = {
        .stored = e->tensors.stored + first, .sources = e->tensors.sources + first, .count = 1};
    for (int64_t bytes = shard.stored[0].bytes; first + shard.count < e->tensors.count;
         shard.count++) {
        bytes += shard.stored[shard.count].bytes;
        if (bytes > e->job->shard_bytes)
            break;
    }
    return shard;
}

static pt_status read_average(void *context, const pt_tensor *tensor, pt_box box, float *values,
                              pt_error *err)
{
    return pt_average_read(context, tensor, box, values, err);
}

static pt_status write_shard(exporter *e, pt_hf_tensors shard, const char *name, pt_error *err)
{
    const void *header = pt_safetensors_header(&e->arena, shard.stored, shard.count);
    pt_output output;
    PT_TRY(pt_output_create(&output, pt_arena_printf(&e->arena, "%s/%s", e->draft, name), err));
    pt_status status = pt_output_write(&output, header, shard.stored[0].offset_bytes, err);
    if (status == PT_OK)
        status = pt_hf_tensors_write(
            shard, (pt_hf_values){.read = read_average, .context = &e->weights}, &output, err);
    for (int64_t i = 0; i < shard.count; i++) {
        shard.stored[i].path = name;
        e->job->weight_bytes += shard.stored[i].bytes;
    }
    return pt_output_close(&output, status, err);
}

static pt_status write_index(exporter *e, pt_error *err)
{
    json_t *map = json_object();
    for (int64_t i = 0; i < e->tensors.count; i++)
        json_object_set_new(map, e->tensors.stored[i].name, json_string(e->tensors.stored[i].path));
    json_t *index = json_pack("{s{sI} so}", "metadata", "total_size",
                              (json_int_t)e->job->weight_bytes, "weight_map", map);
    const char *text = pt_hf_config_dump(&e->arena, index);
    json_decref(index);
    return pt_export_folder_write_text(e->draft, "model.safetensors.index.json", text, err);
}

static pt_status write_weights(exporter *e, pt_error *err)
{
    int n_shards = 0;
    for (int64_t first = 0; first < e->tensors.count; n_shards++)
        first += shard_from(e, first).count;
    if (n_shards == 1)
        return write_shard(e, e->tensors, "model.safetensors", err);

    int64_t first = 0;
    for (int i = 1; i <= n_shards; i++) {
        pt_hf_tensors shard = shard_from(e, first);
        const char *name =
            pt_arena_printf(&e->arena, "model-%05d-of-%05d.safetensors", i, n_shards);
        PT_TRY(write_shard(e, shard, name, err));
        first += shard.count;
    }
    return write_index(e, err);
}

static pt_status write_model(void *context, const char *draft, pt_error *err)
{
    exporter *e = context;
    e->draft = draft;
    PT_TRY(write_weights(e, err));
    return pt_export_folder_write_text(draft, "config.json", e->form.config_json, err);
}

static pt_status export_model(exporter *e, const json_t *imported, pt_error *err)
{
    pt_hf_export *job = e->job;
    const pt_config *run;
    PT_TRY(pt_average_open(&e->weights, e->reader, 1 + job->n_others, job->base, err));
    PT_TRY(pt_merged_config(&run, &e->arena, e->reader->config, err));
    const pt_base *base = pt_merged_base(e->weights.terms[0]);
    pt_hf_predictors predictors;
    PT_TRY(base->imported
               ? pt_hf_predictors_of_folder(&predictors, &e->arena, &run->model, base->path, err)
               : pt_hf_predictors_of_checkpoint(&predictors, &e->arena, &run->model, base->saved,
                                                imported, err));
    PT_TRY(pt_hf_form_find(&e->form, &e->arena, run, imported, predictors, job->dtype, err));
    e->tensors = pt_hf_tensors_list(&e->arena, &e->form, job->dtype);
    job->model_type = e->form.family->model_type;
    job->weight_bytes = 0;
    return pt_export_folder_write(job->destination, e->reader, write_model, e, err);
}

pt_status pt_hf_export_write(pt_hf_export *job, pt_reader *reader, pt_error *err)
{
    exporter e = {.job = job, .reader = reader};
    json_t *imported;
    pt_status status = pt_export_folder_imported_config(&imported, &e.arena, reader, err);
    if (status == PT_OK)
        status = export_model(&e, imported, err);
    pt_average_close(&e.weights);
    json_decref(imported);
    pt_arena_free(&e.arena);
    return status;
}
