#include "report/tensorboard.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/count.h"
#include "checkpoint/state/identity.h"
#include "report/auxiliary_losses.h"
#include "report/event_file.h"
#include "report/memory.h"

/* An event file's name has these two ends. Between them are a time in seconds, which orders the
 * files, and the run's id. */
#define NAME_START "events.out.tfevents."
#define NAME_END ".ptrain"

static const char *const loss_tags[] = {
    [PT_TRAIN] = "lm loss", [PT_VALID] = "lm loss validation", [PT_TEST] = "lm loss test"};
static const char *const perplexity_tags[] = {
    [PT_VALID] = "lm loss validation ppl", [PT_TEST] = "lm loss test ppl"};

static pt_status name_key(pt_status status, pt_error *err)
{
    if (status != PT_OK)
        pt_error_context(err, "logger.tensorboard_dir");
    return status;
}

typedef struct {
    const char *name;
    int64_t seconds;
    uint64_t run; /* The run's id, or 0 in the names that version 0.1.0 gave. */
} event_file;

typedef struct {
    const char *path;
    event_file *files;
    int count;
} event_folder;

/* Returns false if ptrain did not write the file. */
static bool parse_name(event_file *out, const char *name)
{
    if (strncmp(name, NAME_START, strlen(NAME_START)) != 0)
        return false;
    char *end;
    *out = (event_file){.seconds = strtoll(name + strlen(NAME_START), &end, 10)};
    if (*end == '.' && strcmp(end, NAME_END) != 0)
        out->run = strtoull(end + 1, &end, 16);
    return strcmp(end, NAME_END) == 0 && out->seconds >= 0 && out->seconds < INT64_MAX;
}

static pt_status list_files(event_folder *out, pt_arena *arena, const char *path, pt_error *err)
{
    *out = (event_folder){.path = path};
    PT_TRY(pt_output_make_folder(path, err));
    DIR *listing = opendir(path);
    if (!listing)
        return pt_fail(err, PT_ERR_RUN, "could not list \"%s\": %s", path, strerror(errno));
    event_file file;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (parse_name(&file, entry->d_name)) {
            file.name = pt_arena_printf(arena, "%s", entry->d_name);
            *PT_PUSH(arena, out->files, out->count) = file;
        }
    closedir(listing);
    return PT_OK;
}

/* TensorBoard draws a folder as one run. So the first run has the folder itself, and each later one
 * a folder within it. */
static pt_status choose_folder(event_folder *out, pt_arena *arena, const char *path,
                               const pt_origin *origin, pt_error *err)
{
    const char *within = pt_arena_printf(arena, "%s/run_%016" PRIx64, path, origin->run.id);
    PT_TRY(list_files(out, arena, path, err));
    bool is_own = out->count == 0;
    for (int i = 0; i < out->count; i++)
        is_own |= pt_origin_owns(origin, out->files[i].run);
    if (is_own && !pt_file_exists(within))
        return PT_OK;
    printf("this run's curves are in \"%s\", apart from another's\n", within);
    return list_files(out, arena, within, err);
}

/* TensorBoard's own mark of a restart drops every step beyond a number, which would take most of
 * each "vs samples" curve with it. So the stale steps are cut from the file. Unless `abandoned` is
 * NULL, that folder first gets a copy. */
static pt_status cut_file(pt_tensorboard *board, pt_arena *arena, const char *folder,
                          const char *name, const char *abandoned, pt_error *err)
{
    const char *path = pt_arena_printf(arena, "%s/%s", folder, name);
    pt_event_extent kept;
    PT_TRY(pt_event_file_measure(&kept, path, board->first, PT_SPLIT_COUNT, loss_tags,
                                 board->was_evaluated, err));
    if (kept.has_later && abandoned) {
        PT_TRY(pt_output_make_folder(abandoned, err));
        PT_TRY(pt_output_copy(path, pt_arena_printf(arena, "%s/%s", abandoned, name), err));
    }
    if ((kept.bytes ? truncate(path, kept.bytes) : unlink(path)) == 0)
        return PT_OK;
    return pt_fail(err, PT_ERR_RUN, "could not shorten \"%s\": %s", path, strerror(errno));
}

static pt_status open_in(pt_tensorboard *board, pt_arena *arena, const char *path,
                         const pt_origin *origin, pt_error *err)
{
    event_folder folder;
    PT_TRY(choose_folder(&folder, arena, path, origin, err));
    /* The new file sorts last even if this node's clock is behind. */
    int64_t seconds = time(NULL);
    for (int i = 0; i < folder.count; i++)
        seconds = pt_max(seconds, folder.files[i].seconds + 1);
    const char *abandoned =
        origin->abandons ? pt_arena_printf(arena, "%s/abandoned_%" PRId64, folder.path, seconds)
                         : NULL;
    for (int i = 0; i < folder.count; i++)
        if (pt_origin_owns(origin, folder.files[i].run))
            PT_TRY(cut_file(board, arena, folder.path, folder.files[i].name, abandoned, err));
    return pt_event_file_create(
        &board->file,
        pt_arena_printf(arena, "%s/" NAME_START "%010" PRId64 ".%016" PRIx64 NAME_END, folder.path,
                        seconds, origin->run.id),
        err);
}

pt_status pt_tensorboard_open(pt_tensorboard *board, pt_arena *arena, const pt_plan *plan,
                              const pt_origin *origin, pt_error *err)
{
    const char *folder = plan->config->logger.tensorboard_dir;
    if (!folder || !*folder)
        return PT_OK;
    *board = (pt_tensorboard){.file.descriptor = -1, .first = origin->progress.iteration};
    /* A job may still be training, and TensorBoard takes a step back for a restart. So each
     * evaluation counts as a run of its own. */
    pt_origin writer = *origin;
    if (plan->config->validation.skip_train) {
        folder = pt_arena_printf(arena, "%s/evaluation_%07" PRId64, folder, board->first);
        writer = (pt_origin){.run.id = pt_identity_draw()};
    }
    pt_status status = open_in(board, arena, folder, &writer, err);
    board->plan = board->file.descriptor >= 0 ? plan : NULL;
    return name_key(status, err);
}

void pt_tensorboard_close(pt_tensorboard *board)
{
    if (board->plan)
        close(board->file.descriptor);
}

static void add(pt_scalars *scalars, const char *tag, double value, bool is_also_by_samples)
{
    scalars->items[scalars->count++] =
        (pt_scalar){.tag = tag, .value = value, .is_also_by_samples = is_also_by_samples};
}

static void add_rewards(pt_scalars *scalars, pt_split split, pt_pair_sums pairs)
{
    static const char *const tags[][2] = {
        [PT_TRAIN] = {"reward accuracy", "reward margin"},
        [PT_VALID] = {"reward accuracy validation", "reward margin validation"},
        [PT_TEST] = {"reward accuracy test", "reward margin test"}};
    if (pairs.count == 0)
        return;
    add(scalars, tags[split][0], pairs.n_right / pairs.count, true);
    add(scalars, tags[split][1], pairs.margin / pairs.count, true);
}

/* Scalars of any number, whose tags are made as they are added. */
typedef struct {
    pt_output *file;
    pt_scalars scalars;
    pt_arena tags;
    pt_fault fault;
} series;

static void flush(series *s)
{
    pt_error err;
    if (s->scalars.count && s->fault.status == PT_OK)
        pt_fault_note(&s->fault, pt_event_file_write(s->file, &s->scalars, &err), &err);
    s->scalars.count = 0;
}

/* A name that is too long keeps its end, where paths differ. */
static void add_named(series *s, const char *group, const char *name, double value)
{
    if (s->scalars.count == PT_MOST_SCALARS)
        flush(s);
    size_t room = PT_MOST_TAG_BYTES - strlen(group), length = strlen(name);
    name += length > room ? length - room : 0;
    while (*name && !pt_text_character(name, &(uint32_t){0}))
        name++;
    add(&s->scalars, pt_arena_printf(&s->tags, "%s%s", group, name), value, false);
}

static pt_status finish(series *s, pt_error *err)
{
    flush(s);
    pt_arena_free(&s->tags);
    if (s->fault.status != PT_OK)
        *err = s->fault.err;
    return name_key(s->fault.status, err);
}

static void add_statistics(series *s, const pt_model *model, const pt_update_result *result)
{
    const pt_statistics *statistics = &result->statistics;
    if (statistics->has_params_norm) {
        flush(s);
        add(&s->scalars, "params-norm", statistics->params_norm, true);
    }
    if (statistics->grad_squares)
        add_named(s, "l2_norm/grad/", "global", result->state.grad_norm);
    for (int i = 0; statistics->grad_squares && i < model->n_tensors; i++)
        if (model->tensors[i].role == PT_TRAINED)
            add_named(s, "l2_norm/grad/", model->tensors[i].name,
                      pt_statistics_grad_norm(statistics, i));
    pt_load_spread spread;
    for (int64_t layer = 0; layer < statistics->n_layers; layer++) {
        if (!pt_statistics_spread(&spread, statistics, layer))
            continue;
        const char *number = pt_arena_printf(&s->tags, "%" PRId64, layer);
        add_named(s, "moe/max_load_layer_", number, spread.most);
        add_named(s, "moe/min_load_layer_", number, spread.least);
    }
}

static void add_memory(series *s, const pt_plan *plan)
{
    pt_memory_use use = pt_memory_use_of(plan);
    add_named(s, "memory/", "mem-allocated-gigabytes", 1e-9 * (double)use.device_bytes);
    add_named(s, "memory/", "host-peak-gigabytes", 1e-9 * (double)use.host_peak_bytes);
}

pt_status pt_tensorboard_update(pt_tensorboard *board, const pt_update_result *result,
                                pt_error *err)
{
    if (!board->plan)
        return PT_OK;
    const pt_config *config = board->plan->config;
    int64_t every = config->logger.tensorboard_log_interval;
    if (!every || result->iteration % every)
        return PT_OK;
    pt_scalars s = {.iteration = result->iteration, .consumed_samples = result->consumed_samples};
    add(&s, loss_tags[PT_TRAIN], result->loss, true);
    add_rewards(&s, PT_TRAIN, result->pairs);
    add(&s, "learning-rate", result->next_lr, true);
    add(&s, "grad-norm", result->state.grad_norm, true);
    add(&s, "batch-size", (double)result->batch_size, true);
    if (config->logger.log_loss_scale_to_tensorboard)
        add(&s, "loss-scale", result->state.scaler.scale, true);
    if (config->logger.log_world_size_to_tensorboard)
        add(&s, "world-size", config->world_size, true);
    if (config->optimizer.log_num_zeros_in_grad)
        add(&s, "num-zeros", result->state.totals.n_zeros, true);
    if (config->logger.log_timers_to_tensorboard)
        add(&s, "iteration-time", result->seconds, false);
    if (config->logger.log_throughput_to_tensorboard) {
        double tflops = result->flops / result->seconds / 1e12;
        add(&s, "throughput/tflops/device", tflops, false);
        add(&s, "throughput/tflops", tflops * config->world_size, false);
    }
    pt_auxiliary_losses auxiliary = pt_auxiliary_losses_of(&config->model, &result->state.totals);
    for (int i = 0; i < auxiliary.count; i++)
        add(&s, auxiliary.names[i], auxiliary.values[i], false);
    series all = {.file = &board->file, .scalars = s};
    add_statistics(&all, &board->plan->model, result);
    if (config->logger.log_memory_to_tensorboard)
        add_memory(&all, board->plan);
    return finish(&all, err);
}

pt_status pt_tensorboard_evaluation(pt_tensorboard *board, pt_progress progress, pt_split split,
                                    const pt_evaluation *result, pt_error *err)
{
    if (!board->plan || (progress.iteration == board->first && board->was_evaluated[split]))
        return PT_OK;
    pt_scalars s = {.iteration = progress.iteration, .consumed_samples = progress.consumed_samples};
    add(&s, loss_tags[split], result->loss, true);
    add_rewards(&s, split, result->pairs);
    if (board->plan->config->logger.log_validation_ppl_to_tensorboard && result->pairs.count == 0)
        add(&s, perplexity_tags[split], exp(result->loss), true);
    series all = {.file = &board->file, .scalars = s};
    for (int i = 0; i < result->n_sources; i++)
        add_named(&all, split == PT_TEST ? "test by source/" : "validation by source/",
                  pt_text_visible(&all.tags, result->sources[i]),
                  pt_evaluation_source_loss(result, i));
    return finish(&all, err);
}

pt_status pt_tensorboard_sync(pt_tensorboard *board, pt_error *err)
{
    if (!board->plan || fdatasync(board->file.descriptor) == 0)
        return PT_OK;
    return name_key(
        pt_fail(err, PT_ERR_RUN, "could not write \"%s\": %s", board->file.path, strerror(errno)),
        err);
}
