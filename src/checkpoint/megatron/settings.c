#include "checkpoint/megatron/settings.h"

#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "config/bridge/saved_run.h"
#include "config/load.h"

/* Quotes a path for an override. */
static const char *quoted(pt_arena *arena, const char *path)
{
    char *text = PT_NEW(arena, char, 2 * strlen(path) + 3), *end = text;
    *end++ = '\'';
    for (; *path; *end++ = *path++)
        if (*path == '\'')
            *end++ = '\'';
    *end = '\'';
    return text;
}

pt_status pt_megatron_settings(const pt_config **out, pt_arena *arena, const char *folder,
                               const char *const *files, int n_files, pt_error *err)
{
    *out = NULL;
    const char *update = pt_saved_run_update(arena, folder);
    if (!update)
        return n_files
                   ? pt_fail(err, PT_ERR_INPUT,
                             "--config is for Megatron's checkpoints, and \"%s\" is none", folder)
                   : PT_OK;
    if (!n_files && !pt_file_exists(pt_arena_printf(arena, "%s/" PT_SAVED_SETTINGS, update)))
        return pt_fail(err, PT_ERR_INPUT,
                       "Megatron's checkpoint \"%s\" has no " PT_SAVED_SETTINGS
                       ". Name a file with "
                       "its model's settings in --config.",
                       update);
    /* Nothing is trained, so the least of a run replaces whatever the files say of one. */
    const char *overrides[] = {
        "checkpoint=null",
        "dataset=null",
        "train=null",
        "validation=null",
        "optimizer=null",
        "scheduler=null",
        "peft=null",
        "dpo=null",
        "dataset.mock=true",
        "optimizer.lr=1",
        "train={train_iters: 1, micro_batch_size: 1, global_batch_size: 1}",
        "ddp=null",
        "model.expert_model_parallel_size=1",
        "model.expert_tensor_parallel_size=null",
        pt_arena_printf(arena, "checkpoint.pretrained_checkpoint=%s", quoted(arena, update))};
    pt_config_request request = {.files = files,
                                 .n_files = n_files,
                                 .overrides = overrides,
                                 .n_overrides = PT_LENGTH(overrides)};
    pt_findings findings = {0};
    if ((*out = pt_config_load(arena, &request, &findings)))
        return PT_OK;
    pt_findings_print(&findings, stderr);
    return pt_fail(err, PT_ERR_INPUT,
                   "the model of \"%s\" is unknown. A file in --config can correct its settings.",
                   update);
}
