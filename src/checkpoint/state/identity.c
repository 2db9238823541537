#include "checkpoint/state/identity.h"

#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/count.h"
#include "base/random.h"

uint64_t pt_identity_draw(void)
{
    uint64_t drawn;
    if (getrandom(&drawn, sizeof drawn, 0) < 0)
        drawn = (uint64_t)getpid();
    return drawn | UINT64_C(1) << 63;
}

static uint64_t hash_of_path(const char *path)
{
    int64_t length = (int64_t)strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return pt_checksum(path, length);
}

pt_run_source pt_identity_of_path(const char *path)
{
    if (!path)
        return (pt_run_source){0};
    char real[PATH_MAX];
    return (pt_run_source){.name = hash_of_path(path),
                           .place = hash_of_path(realpath(path, real) ? real : path),
                           .iteration = -1};
}

pt_status pt_identity_of_model(uint64_t *out, const pt_inputs *inputs, pt_error *err)
{
    const pt_model *model = &inputs->plan->model;
    *out = 0;
    for (int i = 0; i < model->n_tensors; i++) {
        const pt_tensor *tensor = &model->tensors[i];
        if (!pt_hf_weights_has(inputs->imported, i))
            continue;
        float values[64];
        int64_t count = pt_min(PT_LENGTH(values), tensor->rows * tensor->cols);
        PT_TRY(pt_hf_weights_read(inputs->imported, i, 0, count, values, err));
        /* The hashes are summed, so that the order of the tensors does not matter. */
        *out += pt_random_named(pt_checksum(values, count * (int64_t)sizeof *values), tensor->name);
    }
    return PT_OK;
}

pt_run_identity pt_identity_of_checkpoint(const pt_reader *saved)
{
    const pt_checkpoint_config *c = &saved->config->checkpoint;
    pt_run_identity run = saved->manifest.run;
    if (run.id)
        return run;
    run.load = pt_identity_of_path(c->load);
    run.load.is_weights_alone = c->finetune;
    run.base =
        pt_identity_of_path(c->pretrained_run ? c->pretrained_run : c->pretrained_checkpoint);
    run.base.is_weights_alone = true;
    return run;
}

static pt_run_identity at_home(pt_run_identity run, const char *save)
{
    struct stat info;
    run.home = pt_identity_of_path(save).place;
    run.inode = save && stat(save, &info) == 0 ? info.st_ino : 0;
    return run;
}

pt_run_identity pt_identity_new(const char *save, pt_run_source load, pt_run_source base)
{
    uint64_t id = pt_identity_draw();
    return at_home((pt_run_identity){.id = id, .former_id = id, .load = load, .base = base}, save);
}

/* A folder that was moved keeps its inode, and one that was restored keeps its path. The new id is
 * computed, so that a job which is killed before it saves comes back with the same one. */
pt_run_identity pt_identity_resumed(const pt_reader *saved, const char *save)
{
    pt_run_identity before = pt_identity_of_checkpoint(saved), run = at_home(before, save);
    if (before.id && (run.home == before.home || run.inode == before.inode))
        return run;
    run.former_id = before.id;
    run.id = pt_random_named(before.id ^ run.home, saved->manifest.record);
    return run;
}

static bool stands_for(pt_run_source named, const pt_run_source *source)
{
    if (!source->name || (named.is_weights_alone && !source->is_weights_alone))
        return false;
    bool has_name = named.name == source->name;
    bool is_same =
        named.id && source->id ? named.id == source->id : has_name || named.place == source->place;
    /* The same name may be a link that has moved on to a later update. */
    return is_same && (has_name || named.iteration < 0 || source->iteration < 0 ||
                       named.iteration == source->iteration);
}

const pt_run_source *pt_identity_find_source(const pt_run_identity *run, pt_run_source named)
{
    return stands_for(named, &run->load)   ? &run->load
           : stands_for(named, &run->base) ? &run->base
                                           : NULL;
}
