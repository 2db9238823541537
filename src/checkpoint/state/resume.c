#include "checkpoint/state/resume.h"

#include <inttypes.h>

#include "base/count.h"
#include "checkpoint/state/compatible.h"
#include "checkpoint/state/frozen.h"
#include "checkpoint/state/identity.h"
#include "checkpoint/state/initialise.h"
#include "checkpoint/state/restore.h"
#include "checkpoint/state/start.h"
#include "optim/schedule.h"

typedef struct {
    pt_origin *out;
    pt_arena *arena;
    const pt_executor *executor;
    const pt_config *config;
    const pt_inputs *inputs;
    pt_start start;      /* Only rank 0 fills it in. The other ranks learn just its place. */
    pt_preview *preview; /* If set, nothing is loaded, and the executor has only a plan. */
} loader;

static pt_progress fresh_progress(const pt_config *config)
{
    const pt_scaler_rules *rules = &config->optimizer.scaler;
    return (pt_progress){
        .scaler = {.scale = rules->initial_scale, .hysteresis = rules->hysteresis}};
}

/* A requeue repeats the command, so a load_optim=false that the run saved under has had its effect.
 */
static bool has_dropped_optimizer(const loader *s, const pt_config *saved)
{
    return s->start.place == PT_OWN && !saved->checkpoint.load_optim &&
           saved->optimizer.optimizer == s->config->optimizer.optimizer;
}

static bool takes_weights_alone(const loader *s)
{
    return s->start.place == PT_PRETRAINED ||
           (s->start.place == PT_LOADED && s->config->checkpoint.finetune);
}

static pt_load_mode mode_of(const loader *s, const pt_config *saved)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    if (takes_weights_alone(s))
        return PT_WEIGHTS_ALONE;
    bool loads_optimizer =
        c->load_optim || (has_dropped_optimizer(s, saved) && saved->checkpoint.save_optim);
    return loads_optimizer && !s->config->validation.skip_train ? PT_WHOLE_RUN
                                                                : PT_WITHOUT_OPTIMIZER;
}

static pt_progress progress_from(const loader *s, const pt_reader *saved, pt_load_mode mode)
{
    pt_progress progress = fresh_progress(s->config), all = saved->manifest.progress;
    if (mode == PT_WEIGHTS_ALONE)
        return progress;
    /* The loss scale carries over only if it is dynamic in both runs. */
    if (!s->config->optimizer.scaler.window || !saved->config->optimizer.scaler.window)
        all.scaler = progress.scaler;
    if (mode == PT_WHOLE_RUN)
        return all;
    progress.iteration = all.iteration;
    progress.consumed_samples = all.consumed_samples;
    progress.evaluation_is_owed = all.evaluation_is_owed;
    progress.data_tokens = all.data_tokens;
    /* A run that saves no moments loses them at each start, but does not warm up again. */
    if (has_dropped_optimizer(s, saved->config)) {
        progress.scheduled_samples = all.scheduled_samples;
        progress.scaler = all.scaler;
    }
    return progress;
}

static pt_status read_state(const loader *s, pt_reader *saved, pt_load_mode mode, pt_error *err)
{
    bool has_adapters = saved->manifest.frozen.path != NULL;
    if (!has_adapters || s->config->peft.enabled)
        PT_TRY(pt_initialise_weights(s->executor, has_adapters ? PT_ADAPTER_ROWS : PT_MODEL_ROWS,
                                     (pt_weights){.saved = saved}, err));
    if (mode == PT_WHOLE_RUN)
        PT_TRY(pt_restore_moments(s->executor, saved, err));
    /* The amax history's rows are numbered by the optimizer's updates. */
    if (mode == PT_WHOLE_RUN || s->config->validation.skip_train)
        PT_TRY(pt_restore_amaxes(s->executor, saved, err));
    if (mode != PT_WEIGHTS_ALONE)
        PT_TRY(pt_assets_read(&s->out->kept, s->arena, saved, PT_KEPT_PREFIX, err));
    return s->executor->rank == 0
               ? pt_assets_of_checkpoint(&s->out->assets, s->arena, s->config, saved, err)
               : PT_OK;
}

/* A preview reads this much at most of a checkpoint, and of a base, so that it stays quick. */
enum { MOST_PREVIEWED_BYTES = 1 << 30 };

/* Stands in for read_state(). Only a whole run's load is sure to meet every damaged byte. */
static pt_status preview_state(const loader *s, pt_reader *saved, pt_load_mode mode, pt_error *err)
{
    int64_t bytes = INT64_MAX;
    PT_TRY(saved->megatron ? pt_megatron_check_files(saved->megatron, err)
                           : pt_reader_measure(&bytes, saved, err));
    s->preview->has_read_all = mode == PT_WHOLE_RUN && bytes <= MOST_PREVIEWED_BYTES;
    if (s->preview->has_read_all)
        PT_TRY(pt_reader_verify(saved, err));
    return pt_assets_of_checkpoint(&s->out->assets, s->arena, s->config, saved, err);
}

/* Stands in for read_other_weights(). */
static pt_status preview_base(const loader *s, const pt_reader *saved, pt_error *err)
{
    if (!saved->manifest.frozen.path)
        return PT_OK;
    const pt_plan *plan = s->inputs->plan;
    bool is_small =
        pt_model_parameters(&plan->model) <= MOST_PREVIEWED_BYTES / pt_dtype_bytes(PT_F32);
    s->preview->has_read_all &= is_small;
    return pt_frozen_check(plan, saved, is_small, err);
}

static pt_status import_adapters(const loader *s, pt_base *base, pt_error *err)
{
    const pt_executor *executor = s->executor;
    pt_peft_weights *peft;
    pt_status status = pt_peft_weights_open(&peft, s->config, &executor->plan->model, err);
    if (status == PT_OK)
        status = pt_peft_weights_check(peft, base, executor->rank, s->config->world_size, err);
    if (status == PT_OK)
        status = pt_initialise_weights(executor, PT_ADAPTER_ROWS, (pt_weights){.peft = peft}, err);
    pt_peft_weights_close(peft);
    return status;
}

/* Puts the first adapters on a base that has been loaded, or seeded if `base` is NULL. */
static pt_status start_adapters(const loader *s, pt_base *base, pt_error *err)
{
    if (!s->config->peft.enabled)
        return PT_OK;
    if (s->config->checkpoint.save && !s->config->validation.skip_train)
        PT_TRY(pt_frozen_describe(&s->out->frozen, s->arena, s->executor, base, err));
    return s->config->peft.adapter_path
               ? import_adapters(s, base, err)
               : pt_initialise_weights(s->executor, PT_ADAPTER_ROWS, (pt_weights){0}, err);
}

/* Loads the weights that read_state() has left. A fault in those is no damage to the checkpoint, so
 * the run does not fall back. */
static pt_status read_other_weights(const loader *s, pt_reader *saved, pt_error *err)
{
    if (saved->manifest.frozen.path)
        return s->config->peft.enabled
                   ? pt_frozen_load(&s->out->frozen, s->arena, s->executor, saved, err)
                   : pt_frozen_load_merged(&s->out->assets, s->arena, s->executor, saved, err);
    pt_base base = pt_base_of_checkpoint(saved, &s->executor->plan->model);
    pt_status status = start_adapters(s, &base, err);
    pt_base_close(&base);
    return status;
}

static void identify(const loader *s, const pt_reader *saved)
{
    pt_origin *out = s->out;
    const char *save = s->config->checkpoint.save;
    out->parent_id = saved->manifest.run.id;
    if (out->is_own) {
        out->run = pt_identity_resumed(saved, save);
        /* The logs of format 1 bear no id, so they may be another run's. */
        out->abandons = out->progress.iteration < s->start.newest_own || !out->parent_id;
        return;
    }
    pt_run_source load = s->start.load, base = s->start.base;
    pt_run_source *taken = s->start.place == PT_LOADED ? &load : &base;
    taken->id = saved->manifest.run.id;
    taken->iteration = saved->manifest.progress.iteration;
    out->run =
        pt_identity_new(save, load, base.name ? base : pt_identity_of_checkpoint(saved).base);
}

/* Lists the keys that differ from the checkpoint's. For weights alone, only position encodings
 * and the vocabulary matter. */
static void list_changes(const loader *s, const pt_reader *saved)
{
    pt_origin *out = s->out;
    pt_change *listed = NULL;
    int count = 0;
    const pt_change *all = pt_record_changes(s->arena, saved->config, s->config, &count);
    for (int i = 0; i < count; i++)
        if (out->continues || all[i].kind == PT_POSITIONS_CHANGE ||
            strcmp(all[i].key, "model.vocab_size") == 0)
            *PT_PUSH(s->arena, listed, out->n_changes) = all[i];
    out->changes = listed;
}

static pt_status adopt(const loader *s, const pt_reader *saved, pt_load_mode mode, pt_error *err)
{
    pt_origin *out = s->out;
    out->folder = pt_arena_printf(s->arena, "%s", saved->folder);
    out->continues = mode != PT_WEIGHTS_ALONE;
    out->progress = progress_from(s, saved, mode);
    out->is_own = s->start.place == PT_OWN;
    out->former_lr =
        pt_schedule_rates(saved->schedule, saved->manifest.progress.scheduled_samples).lr;
    if (s->executor->rank == 0) {
        identify(s, saved);
        list_changes(s, saved);
        if (saved->megatron)
            pt_megatron_warn(saved->megatron, out->continues && !s->config->validation.skip_train);
    }
    if (s->executor->rank == 0 && mode == PT_WITHOUT_OPTIMIZER && !s->config->validation.skip_train)
        fprintf(stderr, "ptrain: warning: the optimizer %s\n",
                has_dropped_optimizer(s, saved->config)
                    ? "starts afresh, since checkpoint.save_optim was false"
                    : "and the schedule start afresh, since checkpoint.load_optim is false");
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

static pt_status open_candidate(const loader *s, pt_reader *saved, pt_listed named, pt_error *err)
{
    PT_TRY(pt_reader_open_for(saved, named.path, s->config, mode_of(s, s->config) == PT_WHOLE_RUN,
                              err));
    int64_t held = saved->manifest.progress.iteration;
    int64_t wanted = named.iteration >= 0 ? named.iteration : s->config->checkpoint.ckpt_step;
    if (wanted < 0 || held == wanted)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT, "it holds update %" PRId64 ", and not %" PRId64, held,
                   wanted);
}

/* Tries to load one checkpoint. Damage that any rank finds sets `*is_damaged` on all, and is not
 * yet a failure. */
static pt_status try_candidate(const loader *s, pt_reader *saved, pt_listed named, bool *is_damaged,
                               pt_error *err)
{
    const pt_executor *executor = s->executor;
    pt_load_mode mode = PT_WHOLE_RUN;
    pt_error cause = {{0}};
    pt_status status = open_candidate(s, saved, named, &cause);
    if (status == PT_OK) {
        mode = mode_of(s, saved->config);
        PT_TRY(pt_compatible(executor->plan, saved, mode, executor->rank == 0, err));
        pt_data_start start = mode == PT_WEIGHTS_ALONE   ? PT_DATA_AFRESH
                              : s->start.place == PT_OWN ? PT_DATA_OF_OWN_RUN
                                                         : PT_DATA_OF_ANOTHER_RUN;
        PT_TRY(pt_inputs_resume(&s->out->inputs, s->arena, s->inputs, saved, start, err));
        status = (s->preview ? preview_state : read_state)(s, saved, mode, &cause);
    }
    if (status == PT_ERR_RUN || saved->is_newer) {
        *err = cause;
        return status;
    }
    int64_t own = status == PT_OK ? 0 : s->config->world_size - executor->rank, first = own;
    PT_TRY(pt_executor_agree(executor, &first, "whether a checkpoint is whole", err));
    *is_damaged = first > 0;
    if (*is_damaged && s->preview) {
        *PT_PUSH(s->arena, s->preview->damage, s->preview->n_damaged) = pt_arena_printf(
            s->arena, "checkpoint \"%s\" cannot be used: %s", named.path, cause.message);
        return PT_OK;
    }
    if (*is_damaged && first == own)
        fprintf(stderr, "ptrain: warning: checkpoint \"%s\" CANNOT BE USED: %s\n", named.path,
                cause.message);
    if (*is_damaged)
        return pt_restore_nothing(executor, err);
    PT_TRY(s->preview ? preview_base(s, saved, err) : read_other_weights(s, saved, err));
    return adopt(s, saved, mode, err);
}

/* A run that falls back to an older checkpoint trains the lost updates again. An evaluation or a
 * fine-tuning would only take other weights than those that were asked for. */
static bool may_fall_back(const loader *s)
{
    return !s->config->validation.skip_train && !takes_weights_alone(s);
}

static pt_status load_newest_whole(const loader *s, pt_error *err)
{
    const char *folder = pt_start_folder(s->config, s->start.place);
    for (int i = 0;; i++) {
        /* The choice is the update plus 2. So 0 means none, and 1 a folder that is itself one
         * update's. */
        int64_t choice = i < s->start.n_candidates ? s->start.candidates[i].iteration + 2 : 0;
        PT_TRY(pt_executor_agree(s->executor, &choice, "the checkpoint to load", err));
        if (!choice)
            return pt_fail(
                err, PT_ERR_INPUT,
                "\"%s\" has no whole checkpoint %s. Restore the damaged files; or to start "
                "again, move the folder away",
                folder, s->start.step >= 0 ? "of checkpoint.ckpt_step" : "left");
        const char *path = pt_folder_path(s->arena, folder, choice - 2);
        if (i && !may_fall_back(s))
            return pt_fail(err, PT_ERR_INPUT,
                           "the newest checkpoint in \"%s\" is damaged. Restore its files; or to "
                           "take the one before, set checkpoint.ckpt_step=%" PRId64,
                           folder, choice - 2);
        if (i && s->executor->rank == 0 && !s->preview)
            fprintf(stderr, "ptrain: warning: FALLING BACK to the older checkpoint \"%s\"\n", path);
        pt_reader saved;
        bool is_damaged = false;
        pt_status status = try_candidate(
            s, &saved, (pt_listed){.iteration = choice - 2, .path = path}, &is_damaged, err);
        pt_reader_close(&saved);
        if (status != PT_OK || !is_damaged)
            return status;
    }
}

static pt_status list_lineage(pt_listed **out, int *count, pt_arena *arena, const pt_config *config,
                              const pt_start *start, pt_error *err)
{
    const pt_checkpoint_config *c = &config->checkpoint;
    int64_t newest = start->n_candidates ? start->candidates->iteration : 0;
    bool continues_another = pt_start_loads_another(arena, config) && !c->finetune;
    for (pt_place place = start->place;
         place == PT_OWN || (place == PT_LOADED && continues_another); place++) {
        const pt_listed *listed;
        int n_listed;
        PT_TRY(pt_folder_list(&listed, &n_listed, arena, pt_start_folder(config, place), err));
        for (int i = 0; i < n_listed; i++)
            if (listed[i].iteration <= newest) {
                *PT_PUSH(arena, *out, *count) = listed[i];
                newest = listed[i].iteration - 1;
            }
        /* A branch left its parent at ckpt_step, so the parent's later checkpoints are not its
         * own. */
        newest = c->ckpt_step >= 0 ? pt_min(newest, c->ckpt_step) : newest;
    }
    return PT_OK;
}

pt_status pt_resume_lineage(const pt_listed **out, int *count, pt_arena *arena,
                            const pt_config *config, pt_error *err)
{
    pt_listed *found = NULL;
    *count = 0;
    pt_start start;
    pt_status status = pt_start_find(&start, arena, config, NULL, err);
    if (status == PT_OK)
        status = list_lineage(&found, count, arena, config, &start, err);
    pt_start_close(&start);
    *out = found;
    return status;
}

static pt_status load_first_weights(const loader *s, pt_error *err)
{
    const pt_inputs *inputs = s->inputs;
    const pt_checkpoint_config *c = &s->config->checkpoint;
    if (inputs->import_fault.status != PT_OK) {
        *err = inputs->import_fault.err;
        pt_error_context(err, "the weights of checkpoint.pretrained_checkpoint cannot be read");
        return inputs->import_fault.status;
    }
    if (s->preview)
        return PT_OK;
    if (s->executor->rank == 0)
        s->out->run = pt_identity_new(c->save, s->start.load, s->start.base);
    pt_base imported =
        pt_base_of_imported(inputs->imported, c->pretrained_checkpoint, &inputs->plan->model);
    pt_base *base = inputs->imported ? &imported : NULL;
    pt_status status =
        pt_initialise_weights(s->executor, PT_MODEL_ROWS, (pt_weights){.base = base}, err);
    if (status == PT_OK)
        status = start_adapters(s, base, err);
    pt_base_close(&imported);
    return status;
}

static pt_status load_start(loader *s, pt_error *err)
{
    const pt_checkpoint_config *c = &s->config->checkpoint;
    if (c->save || c->load || c->pretrained_run) {
        int64_t agreed = s->start.place;
        PT_TRY(pt_executor_agree(s->executor, &agreed, "where the checkpoints are", err));
        s->start.place = (pt_place)agreed;
    }
    return s->start.place ? load_newest_whole(s, err) : load_first_weights(s, err);
}

static pt_status resume(pt_origin *out, pt_preview *preview, pt_arena *arena,
                        const pt_executor *executor, const pt_inputs *inputs, pt_error *err)
{
    const pt_config *config = executor->plan->config;
    const pt_checkpoint_config *c = &config->checkpoint;
    *out = (pt_origin){.folder = c->pretrained_checkpoint,
                       .progress = fresh_progress(config),
                       .inputs = inputs,
                       .schedule = config};
    loader s = {.out = out,
                .arena = arena,
                .executor = executor,
                .config = config,
                .inputs = inputs,
                .preview = preview};
    bool leads = executor->rank == 0;
    pt_status status = leads ? pt_start_find(&s.start, arena, config, inputs, err) : PT_OK;
    if (status == PT_OK)
        status = load_start(&s, err);
    if (leads)
        pt_start_close(&s.start);
    PT_TRY(status);
    if (leads && c->save && c->pretrained_checkpoint && !out->assets.count)
        PT_TRY(pt_assets_of_base(&out->assets, arena, config, err));
    return leads ? pt_inputs_match_tokenizer(&out->assets, arena, inputs, err) : PT_OK;
}

pt_status pt_resume(pt_origin *out, pt_arena *arena, const pt_executor *executor,
                    const pt_inputs *inputs, pt_error *err)
{
    PT_TRY(resume(out, NULL, arena, executor, inputs, err));
    return pt_initialise_rest(executor, &out->progress, err);
}

int64_t pt_origin_updates_left(const pt_origin *origin)
{
    return pt_dataset_updates_left(origin->inputs->dataset, origin->progress.iteration,
                                   origin->progress.consumed_samples);
}

pt_status pt_resume_preview(pt_preview *out, pt_arena *arena, const pt_inputs *inputs,
                            pt_error *err)
{
    *out = (pt_preview){.has_read_all = true};
    return resume(&out->origin, out, arena, &(pt_executor){.plan = inputs->plan}, inputs, err);
}
