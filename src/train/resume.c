#include "train/resume.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/count.h"
#include "train/compatible.h"
#include "train/initialise.h"
#include "train/restore.h"

/* In the order in which they win. */
typedef enum { NOWHERE, OWN, LOADED, PRETRAINED, N_PLACES } place;

typedef struct {
    pt_origin *out;
    pt_arena *arena;
    const pt_executor *executor;
    const pt_config *config;
    const char *folders[N_PLACES];

    /* Rank 0 lists the candidates, since another could see the folder a moment later. */
    place place;
    const pt_listed *candidates;
    int n_candidates;
    bool goes_back;
} search;

static bool is_same_folder(const char *a, const char *b)
{
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev &&
           x.st_ino == y.st_ino;
}

static pt_status list_place(search *s, pt_error *err)
{
    s->n_candidates = 0;
    return s->folders[s->place] ? pt_folder_list(&s->candidates, &s->n_candidates, s->arena,
                                                 s->folders[s->place], err)
                                : PT_OK;
}

/* Whether the run's own checkpoints, which are listed, already follow from this ckpt_step. */
static bool has_taken_step(const search *s)
{
    bool is_read = false, has_taken = s->n_candidates > 0;
    for (int i = 0; i < s->n_candidates && !is_read; i++) {
        pt_reader saved;
        is_read = pt_reader_open(&saved, s->candidates[i].path, &(pt_error){{0}}) == PT_OK;
        if (is_read)
            has_taken = saved.config->checkpoint.ckpt_step == s->config->checkpoint.ckpt_step;
        pt_reader_close(&saved);
    }
    return has_taken;
}

/* With another's checkpoints named, the step says where the run begins, and a requeue goes on. */
static pt_status find_step(search *s, pt_error *err)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    bool trains = !s->config->validation.skip_train;
    place last = s->folders[LOADED] ? LOADED : s->folders[PRETRAINED] ? PRETRAINED : OWN;
    for (s->place = OWN; s->place <= last; s->place++) {
        PT_TRY(list_place(s, err));
        if (s->place == OWN && last != OWN && trains && has_taken_step(s))
            return PT_OK;
        for (int i = 0; i < s->n_candidates; i++) {
            if (s->candidates[i].iteration != c->ckpt_step && s->candidates[i].iteration >= 0)
                continue;
            s->candidates += i;
            s->n_candidates = 1;
            s->goes_back = true;
            if (last == OWN && trains)
                fprintf(stderr,
                        "ptrain: warning: each start with checkpoint.ckpt_step goes back to update "
                        "%" PRId64 ". Remove it before the job is requeued\n",
                        c->ckpt_step);
            return PT_OK;
        }
    }
    return pt_fail(err, PT_ERR_INPUT,
                   "checkpoint.ckpt_step is %" PRId64
                   ", and \"%s\" has no checkpoint of that update",
                   c->ckpt_step, s->folders[last]);
}

static pt_status find_candidates(search *s, pt_error *err)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    if (c->ckpt_step >= 0)
        return find_step(s, err);
    for (s->place = OWN; s->place < N_PLACES; s->place++) {
        PT_TRY(list_place(s, err));
        if (s->n_candidates)
            return PT_OK;
    }
    s->place = NOWHERE;
    const char *sought = c->pretrained_run ? c->pretrained_run : c->load ? c->load : c->save;
    if (c->exit_on_missing_checkpoint || c->pretrained_run ||
        (c->finetune && !c->pretrained_checkpoint))
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" has no checkpoint, and %s asks for one", sought,
                       c->exit_on_missing_checkpoint ? "checkpoint.exit_on_missing_checkpoint"
                       : c->pretrained_run           ? "checkpoint.pretrained_checkpoint"
                                                     : "checkpoint.finetune");
    if (s->folders[LOADED] || s->config->validation.skip_train)
        fprintf(stderr,
                "ptrain: warning: \"%s\" has no checkpoint, so the run starts from the "
                "beginning. Set checkpoint.exit_on_missing_checkpoint=true to refuse that\n",
                sought);
    return PT_OK;
}

static pt_progress fresh_progress(const pt_config *config)
{
    const pt_scaler_rules *rules = &config->optimizer.scaler;
    return (pt_progress){
        .scaler = {.scale = rules->initial_scale, .hysteresis = rules->hysteresis}};
}

/* So that a job which began from another's checkpoint is whole again after a requeue, the keys that
 * leave things out are for that checkpoint alone. */
static bool has_dropped_optimizer(const search *s, const pt_config *saved)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    bool began_elsewhere = s->folders[LOADED] || c->pretrained_run || c->pretrained_checkpoint;
    return s->place == OWN && began_elsewhere && !saved->checkpoint.load_optim &&
           saved->checkpoint.save_optim &&
           saved->optimizer.optimizer == s->config->optimizer.optimizer;
}

static pt_load_mode mode_of(const search *s, const pt_config *saved)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    if (s->place == PRETRAINED || (s->place == LOADED && c->finetune))
        return PT_WEIGHTS_ALONE;
    bool loads_optimizer = c->load_optim || has_dropped_optimizer(s, saved);
    return loads_optimizer && !s->config->validation.skip_train ? PT_WHOLE_RUN
                                                                : PT_WITHOUT_OPTIMIZER;
}

static pt_progress progress_from(const pt_config *config, const pt_reader *saved, pt_load_mode mode)
{
    pt_progress progress = fresh_progress(config), all = saved->manifest.progress;
    if (mode == PT_WEIGHTS_ALONE)
        return progress;
    /* A scale that either run fixes is not one to carry on. */
    if (!config->optimizer.scaler.window || !saved->config->optimizer.scaler.window)
        all.scaler = progress.scaler;
    if (mode == PT_WHOLE_RUN)
        return all;
    progress.iteration = all.iteration;
    progress.consumed_samples = all.consumed_samples;
    progress.evaluation_is_owed = all.evaluation_is_owed;
    progress.data_tokens = all.data_tokens;
    return progress;
}

static pt_status read_state(const search *s, pt_reader *saved, pt_load_mode mode, pt_error *err)
{
    PT_TRY(pt_initialise_weights(s->executor, NULL, saved, err));
    if (mode == PT_WHOLE_RUN)
        PT_TRY(pt_restore_moments(s->executor, saved, err));
    /* The history's rows are numbered by the optimizer's updates. */
    if (mode == PT_WHOLE_RUN || s->config->validation.skip_train)
        PT_TRY(pt_restore_amaxes(s->executor, saved, err));
    return s->executor->rank == 0 ? pt_assets_of_checkpoint(&s->out->assets, s->arena, saved, err)
                                  : PT_OK;
}

static pt_status adopt(const search *s, const pt_reader *saved, pt_load_mode mode, pt_error *err)
{
    pt_origin *out = s->out;
    out->folder = pt_arena_printf(s->arena, "%s", saved->folder);
    out->continues = mode != PT_WEIGHTS_ALONE;
    out->progress = progress_from(s->config, saved, mode);
    out->is_own = out->continues && s->folders[OWN] &&
                  is_same_folder(saved->folder, pt_folder_path(s->arena, s->folders[OWN],
                                                               out->progress.iteration));
    if (s->executor->rank == 0 && mode == PT_WITHOUT_OPTIMIZER && !s->config->validation.skip_train)
        fputs("ptrain: warning: the optimizer and the schedule start afresh, since "
              "checkpoint.load_optim is false\n",
              stderr);
    if (s->executor->rank == 0 && out->continues)
        out->changes = pt_record_changes(s->arena, saved->config, s->config, &out->n_changes);
    if (mode != PT_WHOLE_RUN || !s->config->scheduler.use_checkpoint_opt_param_scheduler)
        return PT_OK;
    const pt_manifest *m = &saved->manifest;
    out->schedule_record =
        pt_arena_printf(s->arena, "%s", m->schedule_record ? m->schedule_record : m->record);
    json_t *record = json_loads(out->schedule_record, 0, NULL);
    pt_status status = pt_record_restore(&out->schedule, s->arena, record, err);
    json_decref(record);
    return status;
}

static pt_status open_candidate(const search *s, pt_reader *saved, pt_listed named, pt_error *err)
{
    PT_TRY(pt_reader_open(saved, named.path, err));
    int64_t held = saved->manifest.progress.iteration;
    int64_t wanted = named.iteration >= 0 ? named.iteration : s->config->checkpoint.ckpt_step;
    if (wanted < 0 || held == wanted)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT, "it holds update %" PRId64 ", and not %" PRId64, held,
                   wanted);
}

/* Damage, wherever a rank finds it, is no failure yet: all then try the checkpoint before. */
static pt_status try_candidate(const search *s, pt_reader *saved, pt_listed named, bool *is_damaged,
                               pt_error *err)
{
    const pt_executor *executor = s->executor;
    pt_load_mode mode = PT_WHOLE_RUN;
    pt_error cause = {{0}};
    pt_status status = open_candidate(s, saved, named, &cause);
    if (status == PT_OK) {
        mode = mode_of(s, saved->config);
        PT_TRY(pt_compatible(executor->plan, saved, mode, executor->rank == 0, err));
        status = read_state(s, saved, mode, &cause);
    }
    if (status == PT_ERR_RUN || saved->is_newer) {
        *err = cause;
        return status;
    }
    int64_t own = status == PT_OK ? 0 : s->config->world_size - executor->rank, first = own;
    PT_TRY(pt_executor_agree(executor, &first, "whether a checkpoint is whole", err));
    *is_damaged = first > 0;
    if (*is_damaged && first == own)
        fprintf(stderr, "ptrain: warning: checkpoint \"%s\" CANNOT BE USED: %s\n", named.path,
                cause.message);
    return *is_damaged ? pt_restore_nothing(executor, err) : adopt(s, saved, mode, err);
}

static pt_status load_newest_whole(search *s, pt_error *err)
{
    const char *folder = s->folders[s->place];
    for (int i = 0;; i++) {
        /* 0 is none, and 1 a folder that is itself one update's. */
        int64_t choice = i < s->n_candidates ? s->candidates[i].iteration + 2 : 0;
        PT_TRY(pt_executor_agree(s->executor, &choice, "the checkpoint to load", err));
        if (!choice)
            return pt_fail(
                err, PT_ERR_INPUT,
                "\"%s\" has no whole checkpoint %s. Restore the damaged files; or to start "
                "again, move the folder away",
                folder, s->goes_back ? "of checkpoint.ckpt_step" : "left");
        const char *path = pt_folder_path(s->arena, folder, choice - 2);
        if (i && s->executor->rank == 0)
            fprintf(stderr, "ptrain: warning: FALLING BACK to the older checkpoint \"%s\"\n", path);
        pt_reader saved;
        bool is_damaged = false;
        pt_status status =
            try_candidate(s, &saved, (pt_listed){choice - 2, path}, &is_damaged, err);
        pt_reader_close(&saved);
        if (status != PT_OK || !is_damaged)
            return status;
    }
}

static search search_for(pt_arena *arena, const pt_config *config)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    return (search){.arena = arena,
                    .config = config,
                    .folders = {[OWN] = c->save,
                                [LOADED] = is_same_folder(c->load, c->save) ? NULL : c->load,
                                [PRETRAINED] = c->pretrained_run}};
}

pt_status pt_resume_lineage(const pt_listed **out, int *count, pt_arena *arena,
                            const pt_config *config, pt_error *err)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    search s = search_for(arena, config);
    pt_listed *found = NULL;
    *count = 0;
    if (c->save || c->load)
        PT_TRY(find_candidates(&s, err));
    int64_t newest = s.n_candidates ? s.candidates->iteration : 0;
    for (; s.place == OWN || (s.place == LOADED && !c->finetune); s.place++) {
        PT_TRY(list_place(&s, err));
        for (int i = 0; i < s.n_candidates; i++)
            if (s.candidates[i].iteration <= newest) {
                *PT_PUSH(arena, found, *count) = s.candidates[i];
                newest = s.candidates[i].iteration - 1;
            }
        /* The run left another's at that step. */
        newest = c->ckpt_step >= 0 ? pt_min(newest, c->ckpt_step) : newest;
    }
    *out = found;
    return PT_OK;
}

bool pt_resume_has_checkpoints(const pt_config *config)
{
    pt_arena arena = {0};
    search s = search_for(&arena, config);
    for (s.place = OWN; s.place <= LOADED && !s.n_candidates; s.place++)
        list_place(&s, &(pt_error){{0}});
    pt_arena_free(&arena);
    return s.n_candidates > 0;
}

pt_status pt_resume(pt_origin *out, pt_arena *arena, const pt_executor *executor,
                    const pt_inputs *inputs, pt_error *err)
{
    const pt_config *config = executor->plan->config;
    const pt_checkpoint_config *c = &config->checkpoint;
    *out = (pt_origin){c->pretrained_checkpoint, .progress = fresh_progress(config),
                       .schedule = config};
    search s = search_for(arena, config);
    s.out = out;
    s.executor = executor;
    if (c->save || c->load || c->pretrained_run) {
        if (executor->rank == 0)
            PT_TRY(find_candidates(&s, err));
        int64_t agreed = s.place;
        PT_TRY(pt_executor_agree(executor, &agreed, "where the checkpoints are", err));
        s.place = (place)agreed;
    }
    if (s.place != NOWHERE)
        PT_TRY(load_newest_whole(&s, err));
    else
        PT_TRY(pt_initialise_weights(executor, inputs->imported, NULL, err));
    if (executor->rank == 0 && c->save && c->pretrained_checkpoint && !out->assets.count)
        PT_TRY(pt_assets_of_model(&out->assets, arena, c->pretrained_checkpoint, err));
    return pt_initialise_rest(executor, &out->progress, err);
}
