#include "data/dataset.h"

#include <assert.h>
#include <math.h>

#include "base/count.h"
#include "base/random.h"
#include "base/text.h"
#include "data/shuffle.h"
#include "data/source.h"

struct pt_dataset {
    pt_arena arena;
    pt_source source;
    const char *description;
    int64_t bounds[PT_SPLIT_COUNT + 1]; /* Split s is tokens [bounds[s], bounds[s + 1]). */
};

static const char *const split_names[] = {"training", "validation", "test"};

/* Which of `count` items is the first of `split`. Halves round to even, as in Megatron. */
static int64_t first_of_split(const pt_config *config, int split, int64_t count)
{
    double cumulative = 0;
    for (int s = 0; s < split; s++)
        cumulative += config->dataset.split[s];
    return pt_min((int64_t)nearbyint(cumulative * (double)count), count);
}

static pt_status cut_splits(pt_dataset *dataset, pt_error *err)
{
    const pt_source *source = &dataset->source;
    for (int split = 1; split <= PT_SPLIT_COUNT; split++) {
        int64_t *bound = &dataset->bounds[split];
        if (source->n_sequences == 0) {
            *bound = first_of_split(source->config, split, source->n_tokens);
            continue;
        }
        int64_t sequence = first_of_split(source->config, split, source->n_sequences);
        PT_TRY(pt_token_files_find_sequence(source, sequence, bound, err));
        if (*bound < bound[-1])
            return pt_fail(err, PT_ERR_INPUT,
                           "\"%s\" is damaged: sequence %s starts before an earlier one",
                           source->index.path, pt_text_count(sequence).text);
    }
    return PT_OK;
}

static bool is_used(const pt_config *config, pt_split split)
{
    if (split == PT_TRAIN)
        return !config->validation.skip_train;
    return config->dataset.split[split] > 0 && config->validation.eval_iters > 0;
}

static pt_status refuse_short_split(pt_dataset *dataset, pt_split split, pt_error *err)
{
    const pt_source *source = &dataset->source;
    const pt_config *config = source->config;
    const char *whole = source->n_sequences ? "sequences" : "tokens";
    int64_t n_whole = source->n_sequences ? source->n_sequences : source->n_tokens;
    return pt_fail(err, PT_ERR_INPUT,
                   "the %s split of \"%s\" holds no whole sample: dataset.split gives it %g%% of "
                   "%s %s, which is %s tokens, and a sample takes seq_length + 1 = %s. Give it a "
                   "larger share, add data or shorten dataset.seq_length%s.",
                   split_names[split], source->path ? source->path : source->format,
                   100 * config->dataset.split[split], pt_text_count(n_whole).text, whole,
                   pt_text_count(dataset->bounds[split + 1] - dataset->bounds[split]).text,
                   pt_text_count(config->dataset.seq_length + 1).text,
                   split == PT_TRAIN ? "" : "; or give it a share of 0, to do without it");
}

static const char *describe(pt_arena *arena, const pt_source *source)
{
    if (!source->path)
        return source->format;
    const char *text = pt_arena_printf(arena, "%s, %s tokens", source->format,
                                       pt_text_count(source->n_tokens).text);
    if (source->n_documents == 0)
        return text;
    return pt_arena_printf(arena, "%s in %s document%s", text,
                           pt_text_count(source->n_documents).text,
                           source->n_documents == 1 ? "" : "s");
}

static pt_status prepare(pt_dataset *dataset, const pt_config *config, pt_error *err)
{
    const char *path = config->dataset.data_path;
    if (!path && !config->dataset.mock)
        return pt_fail(err, PT_ERR_INPUT,
                       "there is no data. Set dataset.data_path, or dataset.mock=true.");
    pt_status status = pt_source_open(&dataset->source, &dataset->arena, config, path, err);
    if (status != PT_OK) {
        pt_error_context(err, "dataset.data_path");
        return status;
    }
    PT_TRY(cut_splits(dataset, err));
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        if (is_used(config, split) && pt_dataset_samples(dataset, split) == 0)
            return refuse_short_split(dataset, split, err);
    dataset->description = describe(&dataset->arena, &dataset->source);
    return PT_OK;
}

pt_status pt_dataset_open(pt_dataset **out, const pt_config *config, pt_error *err)
{
    pt_arena arena = {0};
    pt_dataset *dataset = PT_NEW(&arena, pt_dataset, 1);
    dataset->arena = arena;
    pt_status status = prepare(dataset, config, err);
    if (status == PT_OK)
        *out = dataset;
    else
        pt_dataset_close(dataset);
    return status;
}

void pt_dataset_close(pt_dataset *dataset)
{
    if (!dataset)
        return;
    pt_source_close(&dataset->source);
    pt_arena arena = dataset->arena;
    pt_arena_free(&arena);
}

int64_t pt_dataset_samples(const pt_dataset *dataset, pt_split split)
{
    int64_t n_tokens = dataset->bounds[split + 1] - dataset->bounds[split];
    return pt_max(n_tokens - 1, 0) / dataset->source.config->dataset.seq_length;
}

const char *pt_dataset_description(const pt_dataset *dataset)
{
    return dataset->description;
}

/* Evaluation follows neither the epoch nor the seed, so that its losses compare across runs. */
static uint64_t order_key(const pt_dataset_config *settings, pt_split split, int64_t epoch)
{
    if (split != PT_TRAIN)
        return pt_random_named(0, "evaluation order");
    return pt_random_at(pt_random_named((uint64_t)settings->random_seed, "sample order"),
                        (uint64_t)epoch);
}

pt_status pt_dataset_read(const pt_dataset *dataset, pt_split split, int64_t number,
                          int32_t *tokens, pt_error *err)
{
    const pt_source *source = &dataset->source;
    const pt_dataset_config *settings = &source->config->dataset;
    int64_t n_samples = pt_dataset_samples(dataset, split);
    assert(n_samples > 0 && number >= 0);

    int64_t sample = number % n_samples;
    if (settings->shuffle)
        sample = pt_shuffle_at(order_key(settings, split, number / n_samples), n_samples, sample);
    return source->read(source, dataset->bounds[split] + sample * settings->seq_length,
                        settings->seq_length + 1, tokens, err);
}
