#include "checkpoint/state/start.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/adapters/base.h"
#include "checkpoint/state/identity.h"
#include "config/updates.h"

#define ANOTHER_FOLDER "To start a new run, set checkpoint.save to another folder"

static const char *const keys[] = {[PT_OWN] = "checkpoint.save",
                                   [PT_LOADED] = "checkpoint.load",
                                   [PT_PRETRAINED] = "checkpoint.pretrained_checkpoint"};

typedef struct {
    const pt_listed *items;
    int count;
} listing;

typedef struct {
    pt_start *out;
    pt_arena *arena;
    const pt_config *config;
    const pt_inputs *inputs;
    bool trains;
    listing listed[PT_PLACE_COUNT];
    pt_place named;   /* Where the command begins, besides checkpoint.save. */
    int64_t own_step; /* The update in checkpoint.save that checkpoint.load names, or -1. */
} search;

const char *pt_start_folder(const pt_config *config, pt_place place)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    const char *const folders[] = {
        [PT_OWN] = c->save, [PT_LOADED] = c->load, [PT_PRETRAINED] = c->pretrained_run};
    return folders[place];
}

/* Either path may be NULL, or may no longer exist. */
static bool is_same_path(const char *a, const char *b)
{
    return a && b &&
           (pt_file_is_same(a, b) || pt_identity_of_path(a).name == pt_identity_of_path(b).name);
}

static int64_t step_within(pt_arena *arena, const char *path, const char *folder)
{
    char real[PATH_MAX];
    if (!path)
        return -1;
    if (pt_folder_iteration(arena, path) < 0 && realpath(path, real))
        path = real;
    bool is_within = is_same_path(dirname(pt_arena_printf(arena, "%s", path)), folder);
    return is_within ? pt_folder_iteration(arena, path) : -1;
}

bool pt_start_loads_another(pt_arena *arena, const pt_config *config)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    return c->load && !is_same_path(c->load, c->save) && step_within(arena, c->load, c->save) < 0;
}

static pt_status list(search *s, pt_place place, pt_error *err)
{
    const char *folder = pt_start_folder(s->config, place);
    listing *l = &s->listed[place];
    return folder ? pt_folder_list_and_hold(&l->items, &l->count, &s->out->holds[place], s->arena,
                                            folder, err)
                  : PT_OK;
}

/* Opens the newest checkpoint whose manifest is intact; loading reports the damage later. `out`
 * stays open only if `*is_open` is set. */
static pt_status open_newest(pt_reader *out, bool *is_open, listing l, pt_error *err)
{
    *is_open = false;
    for (int i = 0; i < l.count && !*is_open; i++) {
        pt_status status = pt_reader_open(out, l.items[i].path, err);
        *is_open = status == PT_OK;
        if (!*is_open)
            pt_reader_close(out);
        if (status == PT_ERR_RUN || out->is_newer)
            return status;
    }
    return PT_OK;
}

/* The value of the place's key, which may also name an imported model; or NULL. */
static const char *key_value(const pt_config *config, pt_place place)
{
    const char *imported = config->checkpoint.pretrained_checkpoint;
    return place == PT_PRETRAINED && imported ? imported : pt_start_folder(config, place);
}

/* If a source cannot be read, its path is all that identifies it. */
static pt_run_source describe(const search *s, pt_place place)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    bool is_imported = place == PT_PRETRAINED && c->pretrained_checkpoint;
    pt_run_source source = pt_identity_of_path(key_value(s->config, place));
    source.is_weights_alone = place == PT_PRETRAINED || c->finetune;
    pt_error ignored;
    if (is_imported && s->inputs && s->inputs->imported && c->save &&
        pt_identity_of_model(&source.id, s->inputs, &ignored) != PT_OK)
        source.id = 0;
    pt_reader saved;
    bool is_open = false;
    if (c->save && open_newest(&saved, &is_open, s->listed[place], &ignored) == PT_OK && is_open) {
        source.id = saved.manifest.run.id;
        if (s->listed[place].items->iteration < 0)
            source.iteration = saved.manifest.progress.iteration;
        pt_reader_close(&saved);
    }
    return source;
}

static void take_all(search *s, pt_place place)
{
    s->out->place = place;
    s->out->candidates = s->listed[place].items;
    s->out->n_candidates = s->listed[place].count;
}

/* Chooses the checkpoint of the requested update, if there is one. A folder that is itself one
 * update's is checked as it is loaded. */
static bool take_step(search *s, pt_place place)
{
    listing l = s->listed[place];
    for (int i = 0; i < l.count; i++)
        if (l.items[i].iteration == s->out->step || l.items[i].iteration < 0) {
            take_all(s, place);
            s->out->candidates += i;
            s->out->n_candidates = 1;
            return true;
        }
    return false;
}

static pt_status lacks_step(const search *s, pt_place place, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT,
                   "%s asks for update %" PRId64 ", and \"%s\" has no checkpoint of that update",
                   s->own_step >= 0 ? keys[PT_LOADED] : "checkpoint.ckpt_step", s->out->step,
                   pt_start_folder(s->config, place));
}

/* Whether the command newly skips an update that the run has trained on since that step. */
static bool skips_more(const search *s, const pt_config *saved)
{
    const char *now = s->config->train.iterations_to_skip, *then = saved->train.iterations_to_skip;
    if (!now || (then && strcmp(now, then) == 0))
        return false;
    for (int64_t update = s->out->newest_own; update > s->out->step; update--)
        if (pt_updates_have(now, update) && !pt_updates_have(then, update))
            return true;
    return false;
}

/* A requeue repeats the command, so a step that the run saved under has been taken already. An
 * evaluation scores the step that it names, unless that only says where a branch began. */
static bool has_taken_step(const search *s, const pt_config *saved, const pt_run_source *source)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    bool is_repeated = s->own_step >= 0 ? is_same_path(saved->checkpoint.load, c->load)
                                        : saved->checkpoint.ckpt_step == c->ckpt_step;
    return is_repeated &&
           (s->trains ? !skips_more(s, saved) : source && source->iteration == s->out->step);
}

/* Which of the run's sources the command names, or NULL. A source that has moved and then gone is
 * recognised by the path that the run last saved under. */
static const pt_run_source *find_source(const search *s, const pt_run_identity *run,
                                        const pt_config *saved)
{
    if (!s->named)
        return NULL;
    bool is_loaded = s->named == PT_LOADED;
    pt_run_source named = is_loaded ? s->out->load : s->out->base;
    const pt_run_source *source = pt_identity_find_source(run, named);
    if (source || named.id ||
        !is_same_path(key_value(saved, s->named), key_value(s->config, s->named)))
        return source;
    named.name = is_loaded ? run->load.name : run->base.name;
    return pt_identity_find_source(run, named);
}

static const char *how_to_continue(const search *s, const pt_config *saved)
{
    const char *before = key_value(saved, s->named);
    if (!before)
        return "remove the key";
    if (is_same_path(before, key_value(s->config, s->named)))
        return "name what it began from";
    return pt_arena_printf(s->arena, "name \"%s\" as before, even if that has moved or gone",
                           before);
}

static pt_status refuse_another_run(const search *s, const pt_config *saved, bool began_there,
                                    pt_error *err)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    if (!began_there)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" holds a run that did not begin from %s\"%s\", which %s names. To "
                       "continue that run, %s. " ANOTHER_FOLDER,
                       c->save, c->finetune && s->named == PT_LOADED ? "the weights of " : "",
                       key_value(s->config, s->named), keys[s->named], how_to_continue(s, saved));
    if (c->finetune && s->named == PT_NOWHERE)
        return pt_fail(err, PT_ERR_INPUT,
                       "checkpoint.finetune would start a new run from \"%s\", and save it among "
                       "the checkpoints of the old one. To continue that, remove the "
                       "key. " ANOTHER_FOLDER,
                       c->load);
    if (saved->rng.seed != s->config->rng.seed && !s->config->dataset.allow_data_change)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" holds a run whose rng.seed is %" PRId64 ", and not %" PRId64
                       ". To continue it with the new seed, set "
                       "dataset.allow_data_change=true. " ANOTHER_FOLDER,
                       c->save, saved->rng.seed, s->config->rng.seed);
    return PT_OK;
}

/* Decides whether to start from checkpoint.save. The place stays unset if an evaluation names other
 * weights than the saved run's. */
static pt_status consider_own(search *s, const pt_reader *newest, pt_error *err)
{
    pt_start *out = s->out;
    pt_run_identity run = pt_identity_of_checkpoint(newest);
    const pt_run_source *source = find_source(s, &run, newest->config);
    /* The fingerprint decides later whether an imported model is the adapters' base. */
    const pt_frozen_base *frozen = &newest->manifest.frozen;
    bool names_base =
        frozen->path && s->named == PT_PRETRAINED &&
        (frozen->iteration < 0 ? s->config->checkpoint.pretrained_checkpoint != NULL
                               : pt_base_is_within(frozen, s->config->checkpoint.pretrained_run));
    bool began_there = !s->named || source || names_base;
    if (s->trains && s->inputs)
        PT_TRY(refuse_another_run(s, newest->config, began_there, err));
    if (!s->trains && !began_there)
        return PT_OK;
    if (out->step >= 0 && has_taken_step(s, newest->config, source)) {
        if (s->inputs)
            fprintf(stderr,
                    "ptrain: the run has gone on from update %" PRId64
                    " already, and does not go back again\n",
                    out->step);
        out->step = -1;
    }
    if (out->step < 0)
        take_all(s, PT_OWN);
    else if (!take_step(s, PT_OWN) && (s->trains || !s->named))
        return lacks_step(s, PT_OWN, err);
    return PT_OK;
}

static pt_status find_own(search *s, pt_error *err)
{
    pt_reader newest;
    bool is_open = false;
    PT_TRY(open_newest(&newest, &is_open, s->listed[PT_OWN], err));
    if (!is_open) {
        take_all(s, PT_OWN);
        return PT_OK;
    }
    pt_status status = consider_own(s, &newest, err);
    pt_reader_close(&newest);
    return status;
}

static pt_status refuse_missing(const search *s, pt_place place, const char *why, pt_error *err)
{
    return pt_fail(err, PT_ERR_INPUT, "\"%s\" has no checkpoint, and %s",
                   pt_start_folder(s->config, place), why);
}

static pt_status find_elsewhere(search *s, pt_error *err)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    bool is_imported = s->named == PT_PRETRAINED && c->pretrained_checkpoint;
    if (s->named && !is_imported) {
        if (!s->listed[s->named].count)
            return refuse_missing(
                s, s->named, pt_arena_printf(s->arena, "%s asks for one", keys[s->named]), err);
        if (s->out->step < 0)
            take_all(s, s->named);
        return s->out->step < 0 || take_step(s, s->named) ? PT_OK : lacks_step(s, s->named, err);
    }
    if (!c->save)
        return PT_OK;
    if (s->out->step >= 0)
        return lacks_step(s, PT_OWN, err);
    if (c->exit_on_missing_checkpoint)
        return refuse_missing(s, PT_OWN, "checkpoint.exit_on_missing_checkpoint asks for one", err);
    if (c->finetune && !is_imported)
        return refuse_missing(s, PT_OWN, "checkpoint.finetune asks for one", err);
    if (!s->trains && !is_imported && s->inputs)
        return refuse_missing(s, PT_OWN,
                              "so there is nothing to evaluate. For seeded weights, remove "
                              "checkpoint.save",
                              err);
    return PT_OK;
}

pt_status pt_start_find(pt_start *out, pt_arena *arena, const pt_config *config,
                        const pt_inputs *inputs, pt_error *err)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    search s = {.out = out,
                .arena = arena,
                .config = config,
                .inputs = inputs,
                .trains = !config->validation.skip_train,
                .named = pt_start_loads_another(arena, config)           ? PT_LOADED
                         : c->pretrained_run || c->pretrained_checkpoint ? PT_PRETRAINED
                                                                         : PT_NOWHERE,
                .own_step = step_within(arena, c->load, c->save)};
    *out = (pt_start){.step = s.own_step >= 0 ? s.own_step : c->ckpt_step,
                      .newest_own = -1,
                      .holds = {-1, -1, -1, -1}};
    if (c->ckpt_step >= 0 && c->ckpt_step != out->step)
        return pt_fail(err, PT_ERR_INPUT,
                       "checkpoint.load names update %" PRId64
                       ", and checkpoint.ckpt_step %" PRId64,
                       out->step, c->ckpt_step);
    PT_TRY(list(&s, PT_OWN, err));
    listing own = s.listed[PT_OWN];
    /* A run with checkpoints of its own does not need the others. */
    pt_status status = s.named == PT_LOADED ? list(&s, PT_LOADED, err) : PT_OK;
    if (status == PT_OK)
        status = list(&s, PT_PRETRAINED, err);
    if (status != PT_OK && !own.count)
        return status;
    if (s.named == PT_LOADED)
        out->load = describe(&s, PT_LOADED);
    out->base = describe(&s, PT_PRETRAINED);
    if (own.count) {
        out->newest_own = own.items->iteration;
        PT_TRY(find_own(&s, err));
    }
    return out->place ? PT_OK : find_elsewhere(&s, err);
}

void pt_start_close(pt_start *start)
{
    for (pt_place place = PT_OWN; place < PT_PLACE_COUNT; place++)
        if (start->holds[place] >= 0)
            close(start->holds[place]);
}
