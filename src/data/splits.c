#include "data/splits.h"

#include <math.h>

#include "base/count.h"
#include "base/text.h"
#include "data/overlap.h"

/* Weights become whole numbers with about this sum. It has many divisors, so that 30:70 and 0.3:0.7
 * give the same order. */
#define WEIGHT_UNITS 720720e6

const char *const pt_split_names[PT_SPLIT_COUNT] = {"training", "validation", "test"};

/* Which of `count` items is the first of `split`. Halves round to even, as in Megatron. */
static int64_t first_of_split(const pt_dataset_config *settings, pt_split own, int split,
                              int64_t count)
{
    if (settings->blend_per_split)
        return split > (int)own ? count : 0;
    double cumulative = 0;
    for (int s = 0; s < split; s++)
        cumulative += settings->split[s];
    return pt_min((int64_t)nearbyint(cumulative * (double)count), count);
}

pt_status pt_splits_cut(pt_source_cut *out, const pt_source *source, pt_split own, int stream,
                        pt_error *err)
{
    const pt_dataset_config *settings = &source->config->dataset;
    *out = (pt_source_cut){.path = source->path,
                           .content = source->content,
                           .seq_length = settings->seq_length,
                           .seed = settings->random_seed,
                           .stream = stream,
                           .shuffle = settings->shuffle};
    for (int split = 1; split <= PT_SPLIT_COUNT; split++) {
        int64_t *bound = &out->bounds[split];
        if (source->n_sequences == 0) {
            *bound = first_of_split(settings, own, split, source->n_tokens);
            continue;
        }
        int64_t sequence = first_of_split(settings, own, split, source->n_sequences);
        PT_TRY(pt_source_find_sequence(source, sequence, bound, err));
        if (*bound < bound[-1])
            return pt_fail(
                err, PT_ERR_INPUT,
                "the index of \"%s\" is damaged: sequence %s starts before an earlier one",
                source->path, pt_text_count(sequence).text);
    }
    return PT_OK;
}

static bool is_used(const pt_config *config, pt_split split)
{
    if (split == PT_TRAIN)
        return !config->validation.skip_train;
    return config->dataset.split[split] > 0 && config->validation.eval_iters > 0;
}

static pt_status refuse_short_split(const pt_source *source, const pt_source_cut *cut,
                                    pt_split split, pt_error *err)
{
    const pt_dataset_config *settings = &source->config->dataset;
    if (settings->blend_per_split)
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" holds no whole sample: it has %s tokens, and a sample takes "
                       "seq_length + 1 = %s. Add data, or shorten dataset.seq_length.",
                       source->path, pt_text_count(source->n_tokens).text,
                       pt_text_count(settings->seq_length + 1).text);
    const char *whole = source->n_sequences ? "sequences" : "tokens";
    int64_t n_whole = source->n_sequences ? source->n_sequences : source->n_tokens;
    return pt_fail(err, PT_ERR_INPUT,
                   "the %s split of \"%s\" holds no whole sample: dataset.split gives it %g%% of "
                   "%s %s, which is %s tokens, and a sample takes seq_length + 1 = %s. Give it a "
                   "larger share, add data or shorten dataset.seq_length%s.",
                   pt_split_names[split], source->path ? source->path : "mock data",
                   100 * settings->split[split], pt_text_count(n_whole).text, whole,
                   pt_text_count(cut->bounds[split + 1] - cut->bounds[split]).text,
                   pt_text_count(settings->seq_length + 1).text,
                   split == PT_TRAIN ? "" : "; or give it a share of 0, to do without it");
}

/* A source with a weight must have samples in the split. In a blend by size it may have none. */
pt_status pt_splits_weigh(pt_blend_phase *out, pt_arena *arena, pt_split_list list, pt_split split,
                          const pt_source *sources, const pt_source_cut *cuts, pt_error *err)
{
    int count = list.blend.count;
    bool is_needed = count > 0 && is_used(sources->config, split);
    double total = 0;
    for (int i = 0; i < count; i++)
        total += list.blend.items[i].weight;
    *out = (pt_blend_phase){
        .is_by_size = total == 0, .terms = PT_NEW(arena, pt_blend_term, count), .count = count};
    for (int i = 0, source = list.first; i < count; i++, source++) {
        int64_t units = pt_source_cut_samples(&cuts[source], split);
        if (total > 0 && units == 0 && is_needed)
            return refuse_short_split(&sources[source], &cuts[source], split, err);
        if (total > 0 && units > 0)
            units = pt_max(llround(list.blend.items[i].weight / total * WEIGHT_UNITS), 1);
        out->terms[i] = (pt_blend_term){.source = source, .weight = units};
    }
    pt_blend_phase_weigh(out, arena);
    return is_needed && !out->sums[count]
               ? refuse_short_split(&sources[list.first], &cuts[list.first], split, err)
               : PT_OK;
}

pt_status pt_splits_check_apart(const pt_source *sources, const pt_source_cut *cuts, int count,
                                pt_error *err)
{
    if (count < 2)
        return PT_OK;
    pt_arena arena = {0};
    const pt_source_cut **all = PT_NEW(&arena, const pt_source_cut *, count);
    for (int i = 0; i < count; i++)
        all[i] = &cuts[i];
    pt_overlap found = pt_overlap_find(
        (pt_overlap_side){.sources = all, .count = count},
        (pt_overlap_side){.sources = all, .count = count, .is_held_out = true}, false);
    pt_arena_free(&arena);
    if (!found.a)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "\"%s\" is held out for validation or test, but the training source \"%s\" has "
                   "that file or a copy of it. Name only the training files there, with a glob for "
                   "example; or name the data once, and let dataset.split divide it.",
                   sources[found.b - cuts].parts[found.file].file.path, found.a->path);
}
