/* ptrain export: picks checkpoints, and writes one or their mean as a Hugging Face folder. */
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/text.h"
#include "checkpoint/adapters/peft_export.h"
#include "checkpoint/foreign/export_folder.h"
#include "checkpoint/foreign/hf_export.h"
#include "checkpoint/format/folder.h"
#include "checkpoint/megatron/settings.h"
#include "cli/commands.h"

/* An older checkpoint is another model, so it never stands in for a damaged one. The caller closes
 * `reader`, whatever this returns. */
static pt_status open_newest(pt_reader *reader, const pt_listed *listed, int count,
                             const pt_config *config, pt_error *err)
{
    pt_error cause;
    pt_status status = pt_reader_open_for(reader, listed->path, config, false, &cause);
    if (status == PT_OK)
        status = pt_reader_verify(reader, &cause);
    if (status == PT_ERR_INPUT && !reader->is_newer && count > 1)
        return pt_fail(err, status, "%s\nTo export the checkpoint before it, name \"%s\".",
                       cause.message, listed[1].path);
    return status == PT_OK ? PT_OK : pt_fail(err, status, "%s", cause.message);
}

static const char *name_updates(pt_arena *arena, const pt_reader *readers, int count)
{
    const char *text = count > 1 ? "the mean of updates" : "update";
    for (int i = 0; i < count; i++)
        text = pt_arena_printf(arena, "%s%s %" PRId64, text, i ? "," : "",
                               readers[i].manifest.progress.iteration);
    return text;
}

/* `reader` is the first of the checkpoints. */
static pt_status export_from(pt_reader *reader, pt_arena *arena, const pt_args *args,
                             const char *destination, pt_error *err)
{
    if (args->adapter && reader->config->model.has_own_rotation &&
        reader->config->checkpoint.pretrained_checkpoint)
        return pt_fail(
            err, PT_ERR_INPUT,
            "the run changed its base's RoPE, which a PEFT folder cannot say. Export the "
            "merged model, without --adapter");
    if ((args->base || args->adapter) && !reader->manifest.frozen.path)
        return pt_fail(err, PT_ERR_INPUT, "%s is for adapters, and \"%s\" holds all weights",
                       args->adapter ? "--adapter" : "--base", reader->folder);
    bool was_bf16 = reader->megatron ? pt_megatron_is_bf16(reader->megatron)
                                     : reader->config->precision.weights == PT_BF16;
    bool is_bf16 = args->dtype ? strcmp(args->dtype, "bf16") == 0 : !args->adapter && was_bf16;
    if (reader->megatron)
        pt_megatron_warn(reader->megatron, false);
    pt_hf_export job = {.destination = destination,
                        .base = args->base,
                        .n_others = args->n_checkpoints - 1,
                        .dtype = is_bf16 ? PT_BF16 : PT_F32,
                        .shard_bytes = PT_HF_SHARD_BYTES};
    PT_TRY((args->adapter ? pt_peft_export_write : pt_hf_export_write)(&job, reader, err));
    printf("exported %s to \"%s\": %s, %s of %s %s\n",
           name_updates(arena, reader, args->n_checkpoints), args->out_dir, job.model_type,
           pt_text_bytes((double)job.weight_bytes).text, pt_dtype_name(job.dtype),
           args->adapter ? "adapters" : "weights");
    return PT_OK;
}

static pt_status refuse_url(const char *path, pt_error *err)
{
    if (!pt_file_is_url(path))
        return PT_OK;
    return pt_fail(
        err, PT_ERR_INPUT,
        "\"%s\" is a URL, and export takes folders. Mount the storage, or copy the files.", path);
}

/* The checkpoints that are open. Each keeps its run from deleting it. */
typedef struct {
    pt_reader *readers;
    int count;
} opened;

static pt_status open_next(opened *all, pt_arena *arena, const pt_args *args, int *hold,
                           pt_error *err)
{
    const char *folder = args->checkpoints[all->count];
    const pt_listed *listed;
    int count;
    PT_TRY(refuse_url(folder, err));
    PT_TRY(pt_folder_list_and_hold(&listed, &count, hold, arena, folder, err));
    if (count == 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "there is no checkpoint in \"%s\". Name a run's checkpoint.save folder, or "
                       "one update's folder within it.",
                       folder);
    const pt_config *config;
    PT_TRY(pt_megatron_settings(&config, arena, listed->path, args->configs, args->n_configs, err));
    return open_newest(&all->readers[all->count++], listed, count, config, err);
}

static pt_status export_all(opened *all, pt_arena *arena, const pt_args *args, pt_error *err)
{
    const char *destination;
    PT_TRY(refuse_url(args->out_dir, err));
    PT_TRY(pt_export_folder_locate(&destination, arena, args->out_dir, err));
    while (all->count < args->n_checkpoints) {
        int hold = -1;
        pt_status status = open_next(all, arena, args, &hold, err);
        if (hold >= 0)
            close(hold);
        PT_TRY(status);
    }
    return export_from(all->readers, arena, args, destination, err);
}

pt_status pt_command_export(pt_arena *arena, const pt_args *args)
{
    /* A file size limit then fails the write, as a full disk does, and export cleans up. */
    signal(SIGXFSZ, SIG_IGN);
    pt_error err;
    opened all = {.readers = PT_NEW(arena, pt_reader, args->n_checkpoints)};
    pt_status status = export_all(&all, arena, args, &err);
    for (int i = 0; i < all.count; i++)
        pt_reader_close(&all.readers[i]);
    if (status != PT_OK)
        fprintf(stderr, "ptrain: %s\n", err.message);
    return status;
}
