#include "checkpoint/state/position.h"

#include "base/text.h"
#include "config/blend.h"

#define ACCEPT_KEY "dataset.allow_data_change"

static int64_t tokens_in(const pt_data_history *history)
{
    int64_t count = 0;
    for (int i = 0; i < history->n_sources; i++)
        count += history->sources[i].path ? history->sources[i].content.n_tokens : PT_MOCK_TOKENS;
    return count;
}

static pt_blend training_blend(pt_arena *arena, const pt_dataset_config *settings)
{
    return settings->blend_per_split
               ? pt_blend_read_split(arena, settings->blend_per_split, PT_TRAIN)
               : pt_blend_read(arena, settings->data_path);
}

static bool has_same_weights(pt_arena *arena, const pt_config *a, const pt_config *b)
{
    pt_blend x = training_blend(arena, &a->dataset), y = training_blend(arena, &b->dataset);
    bool is_same = x.count == y.count;
    for (int i = 0; i < x.count && is_same; i++)
        is_same = x.items[i].weight == y.items[i].weight;
    return is_same;
}

/* Format 1 keeps no history. Its runs took each sample from the configuration that was in force and
 * the sample's number, so that configuration gives every position. Only the sum of the sources'
 * sizes tells whether its paths, or today's in their place, still hold the same data. `*doubt` says
 * why neither does. */
static void infer_history(pt_data_history *out, const char **doubt, pt_arena *arena,
                          const pt_config *config, const pt_dataset *dataset,
                          const pt_reader *saved)
{
    pt_progress progress = saved->manifest.progress;
    pt_config then = *config;
    then.dataset = saved->config->dataset;
    if (then.dataset.data_path) /* The history borrows the path, and outlives the reader. */
        then.dataset.data_path = pt_arena_printf(arena, "%s", then.dataset.data_path);
    pt_error cause;
    if (pt_dataset_survey(out, arena, &then, &cause) != PT_OK)
        *doubt = pt_arena_printf(arena,
                                 "the data that it read cannot be opened to find each "
                                 "source's place (%s)",
                                 cause.message);
    else if (progress.data_tokens && progress.data_tokens != tokens_in(out))
        *doubt = pt_arena_printf(arena,
                                 "samples would repeat or be missed, since its paths held %s "
                                 "tokens and now hold %s",
                                 pt_text_count(progress.data_tokens).text,
                                 pt_text_count(tokens_in(out)).text);
    if (*doubt) {
        then.dataset.data_path = config->dataset.data_path;
        then.dataset.blend_per_split = config->dataset.blend_per_split;
        if (pt_dataset_survey(out, arena, &then, &cause) != PT_OK)
            *out = *pt_dataset_history(dataset);
        else if (progress.data_tokens == tokens_in(out) &&
                 has_same_weights(arena, saved->config, config))
            *doubt = NULL;
    }
    int64_t size = saved->config->train.global_batch_size;
    int64_t n_known = progress.iteration > 0 && progress.consumed_samples >= size;
    out->batches = PT_NEW(arena, pt_batch_phase, 1);
    out->n_batches = 1;
    *out->batches = (pt_batch_phase){.iteration = progress.iteration - n_known,
                                     .consumed_samples = progress.consumed_samples - n_known * size,
                                     .size = size};
}

pt_status pt_position_history(pt_data_history *out, const char **doubt, pt_arena *arena,
                              const pt_config *config, const pt_dataset *dataset,
                              const pt_reader *saved, pt_error *err)
{
    *doubt = NULL;
    if (saved->manifest.data_record)
        return pt_data_history_read(out, arena, saved->manifest.data_record, err);
    infer_history(out, doubt, arena, config, dataset, saved);
    return PT_OK;
}

pt_batch_phase pt_position_reached(const pt_reader *saved)
{
    return (pt_batch_phase){.iteration = saved->manifest.progress.iteration,
                            .consumed_samples = saved->manifest.progress.consumed_samples};
}

static bool has_only_new_sources(const pt_data_history *now, const pt_data_history *past)
{
    const pt_blend_phase *blend = &now->blends[now->n_blends - 1];
    for (int i = 0; i < blend->count; i++)
        if (blend->terms[i].source < past->n_sources)
            return false;
    return true;
}

pt_status pt_position_continue(pt_dataset **out, const char **warning, pt_arena *arena,
                               const pt_config *config, const pt_dataset *dataset,
                               const pt_reader *saved, bool is_own, pt_error *err)
{
    pt_data_history past;
    const char *doubt, *harm;
    PT_TRY(pt_position_history(&past, &doubt, arena, config, dataset, saved, err));
    *out = pt_dataset_continued(arena, dataset, &past, pt_position_reached(saved), &harm);
    harm = doubt ? doubt : harm;
    const char *advice = "Undo the change; new data can join the blend as a source of its own";
    bool has_examples = config->dataset.has_examples || past.n_epoch_phases;
    if (has_examples)
        advice = "Undo the change; or for a new run on these weights, name them in "
                 "checkpoint.pretrained_checkpoint and set checkpoint.save to another folder";
    /* Only new sources suggest a second experiment that was given the first one's folder. */
    if (!harm && is_own && !has_examples && !config->dataset.mock &&
        has_only_new_sources(pt_dataset_history(*out), &past)) {
        harm = "the run has trained on none of these sources";
        advice = "For a new run, set checkpoint.save to another folder; to anneal this one there, "
                 "name it in checkpoint.load too";
    }
    *warning = NULL;
    if (harm && !config->dataset.allow_data_change)
        return pt_fail(err, PT_ERR_INPUT, "%s. %s. To go on all the same, set " ACCEPT_KEY "=true.",
                       harm, advice);
    if (harm)
        *warning = pt_arena_printf(arena,
                                   "THE DATA HAS CHANGED, and " ACCEPT_KEY " lets it: %s. Remove "
                                   "the key once the run has saved",
                                   pt_text_visible(arena, harm));
    return PT_OK;
}
