#include "data/dataset.h"

#include <assert.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "base/count.h"
#include "base/random.h"
#include "base/text.h"
#include "config/batch_schedule.h"
#include "data/continuation.h"
#include "data/examples/cache.h"
#include "data/examples/resuming.h"
#include "data/examples/summary.h"
#include "data/folder_check.h"
#include "data/recall.h"
#include "data/splits.h"
#include "data/token_files.h"
#include "data/tokenizers/end_tokens.h"

enum { MOST_INDEX_ENTRIES = 1 << 18, MOST_KEPT_OPEN = 256 };

struct pt_dataset {
    pt_arena arena; /* Empty in a view. */
    const pt_config *config;

    /* The sources and splits that the configuration names. */
    pt_source *sources;
    pt_source_cut *cuts;
    int n_sources;
    pt_blend_phase splits[PT_SPLIT_COUNT];
    pt_held_out held_out[PT_SPLIT_COUNT];
    pt_corpus_tokenizers tokenizers;

    /* With dataset.has_examples, these stand for all of the above. */
    pt_prepared prepared;
    uint64_t hashes[PT_SPLIT_COUNT];

    /* Training follows the history. */
    pt_data_history history;
    const pt_source **readers; /* One for each source of the history; NULL if it is not open. */
    int64_t pad_id;
};

static pt_status open_sources(pt_dataset *d, pt_arena *arena, pt_split_list *lists,
                              int64_t descriptors, pt_error *err)
{
    const pt_dataset_config *settings = &d->config->dataset;
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        lists[split].blend = pt_blend_read_split(arena, settings->blend_per_split, split);
    if (!settings->blend_per_split)
        lists[PT_TRAIN].blend =
            settings->data_path ? pt_blend_read(arena, settings->data_path)
                                : (pt_blend){.items = PT_NEW(arena, pt_blend_item, 1), .count = 1};

    int count =
        lists[PT_TRAIN].blend.count + lists[PT_VALID].blend.count + lists[PT_TEST].blend.count;
    pt_source_budget budget = {.index_entries = MOST_INDEX_ENTRIES / pt_max(count, 1),
                               .descriptors = descriptors};
    d->sources = PT_NEW(arena, pt_source, count);
    d->cuts = PT_NEW(arena, pt_source_cut, count);
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++) {
        lists[split].first = d->n_sources;
        for (int i = 0; i < lists[split].blend.count; i++) {
            int index = d->n_sources++;
            PT_TRY(pt_source_open(&d->sources[index], arena, d->config,
                                  lists[split].blend.items[i].path, &budget, err));
            PT_TRY(pt_splits_cut(&d->cuts[index], &d->sources[index], split, i, err));
        }
    }
    return PT_OK;
}

static pt_status lay_out(pt_dataset *d, pt_arena *arena, int64_t descriptors, pt_error *err)
{
    const pt_dataset_config *settings = &d->config->dataset;
    if (!settings->data_path && !settings->blend_per_split && !settings->mock)
        return pt_fail(err, PT_ERR_INPUT,
                       "there is no data. Set dataset.data_path, or dataset.mock=true.");
    pt_split_list lists[PT_SPLIT_COUNT];
    pt_status status = open_sources(d, arena, lists, descriptors, err);
    if (status != PT_OK) {
        pt_error_context(err, "dataset.%s",
                         settings->blend_per_split ? "blend_per_split" : "data_path");
        return status;
    }
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        PT_TRY(pt_splits_weigh(&d->splits[split], arena,
                               lists[settings->blend_per_split ? split : PT_TRAIN], split,
                               d->sources, d->cuts, err));

    d->history = (pt_data_history){.sources = d->cuts,
                                   .blends = PT_NEW(arena, pt_blend_phase, 1),
                                   .n_sources = d->n_sources,
                                   .n_blends = 1,
                                   .pad_id = -1};
    *d->history.blends = d->splits[PT_TRAIN];
    pt_data_history_plan_batches(&d->history, arena, d->config, (pt_batch_phase){0});
    d->readers = PT_NEW(arena, const pt_source *, d->n_sources);
    for (int i = 0; i < d->n_sources; i++)
        d->readers[i] = &d->sources[i];
    return PT_OK;
}

/* The tokenizer's pad token is masked, with two exceptions. Bytes and mock tokens are not that
 * tokenizer's, and a token that also ends documents must be learnt. */
static void settle_pad(pt_dataset *d)
{
    const pt_dataset_config *settings = &d->config->dataset;
    int64_t id = d->history.pad_id;
    bool is_pad = id != settings->eod_id && d->sources->path && !d->tokenizers.text_path;
    for (int i = 0; i < d->tokenizers.count; i++)
        is_pad &= id != d->tokenizers.items[i].eod_id;
    d->pad_id = settings->has_pad_id ? settings->pad_id : is_pad ? id : -1;
}

static pt_status open_examples(pt_dataset *d, pt_error *err)
{
    const pt_config *config = d->config;
    assert(config->dataset.mock_examples || config->dataset.prepared);
    if (config->dataset.mock_examples)
        d->prepared.examples = pt_examples_mock(&d->arena, config);
    else
        PT_TRY(pt_prepared_open(&d->prepared, &d->arena, config->dataset.prepared, config, err));
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        d->hashes[split] = pt_examples_hash(&d->prepared.examples, split);
    d->history = (pt_data_history){
        .epochs = PT_NEW(&d->arena, pt_epoch_phase, 1), .n_epoch_phases = 1, .pad_id = -1};
    pt_data_history_plan_batches(&d->history, &d->arena, config, (pt_batch_phase){0});
    *d->history.epochs =
        (pt_epoch_phase){.batch_size = config->train.global_batch_size,
                         .n_examples = d->prepared.examples.splits[PT_TRAIN].count,
                         .seed = config->dataset.random_seed,
                         .content = d->hashes[PT_TRAIN],
                         .shuffle = config->dataset.shuffle,
                         .drop_last = config->dataset.drop_last && config->train.num_epochs == 0};
    d->pad_id = -1;
    d->tokenizers.config = config;
    return PT_OK;
}

static pt_status prepare(pt_dataset *d, pt_error *err)
{
    if (d->config->dataset.has_examples)
        return open_examples(d, err);
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    PT_TRY(lay_out(d, &d->arena, pt_min((int64_t)(files.rlim_cur / 4), MOST_KEPT_OPEN), err));
    for (pt_split split = PT_VALID; split < PT_SPLIT_COUNT; split++)
        d->held_out[split] =
            pt_held_out_of(&d->arena, d->config, &d->splits[split], d->cuts, split);
    if (!d->config->validation.skip_train) {
        PT_TRY(pt_splits_check_apart(d->sources, d->cuts, d->n_sources, err));
        for (int i = 0; i < d->n_sources; i++)
            if (d->cuts[i].bounds[PT_VALID] > 0)
                PT_TRY(pt_folder_check_source(&d->sources[i], err));
    }
    PT_TRY(pt_corpus_tokenizers_read(&d->tokenizers, &d->arena, d->sources, d->n_sources, err));
    PT_TRY(pt_corpus_tokenizers_settle(&d->tokenizers, &d->history.pad_id, err));
    settle_pad(d);
    for (int i = 0; i < d->n_sources; i++)
        PT_TRY(pt_end_tokens_check(&d->sources[i], d->n_sources, d->pad_id, err));
    return PT_OK;
}

pt_status pt_dataset_open(pt_dataset **out, const pt_config *config, pt_error *err)
{
    pt_arena arena = {0};
    pt_dataset *dataset = PT_NEW(&arena, pt_dataset, 1);
    dataset->arena = arena;
    dataset->config = config;
    pt_status status = prepare(dataset, err);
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
    for (int i = 0; i < dataset->n_sources; i++)
        pt_source_close(&dataset->sources[i]);
    pt_prepared_close(&dataset->prepared);
    pt_arena arena = dataset->arena;
    pt_arena_free(&arena);
}

pt_status pt_dataset_survey(pt_data_history *out, pt_arena *arena, const pt_config *config,
                            pt_error *err)
{
    pt_dataset dataset = {.config = pt_recall_config(arena, config)};
    PT_TRY(lay_out(&dataset, arena, 0, err));
    *out = dataset.history;
    return PT_OK;
}

pt_status pt_dataset_count(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                           pt_error *err)
{
    if (config->dataset.has_examples)
        return pt_cache_count_examples(out, arena, config, err);
    pt_data_history history;
    PT_TRY(pt_dataset_survey(&history, arena, config, err));
    for (int i = 0; i < history.n_sources; i++)
        out->n_examples[PT_TRAIN] += pt_source_cut_samples(&history.sources[i], PT_TRAIN);
    return PT_OK;
}

pt_dataset *pt_dataset_with_pad(pt_arena *arena, const pt_dataset *dataset, int64_t pad_id)
{
    pt_dataset *view = PT_NEW(arena, pt_dataset, 1);
    *view = *dataset;
    view->arena = (pt_arena){0};
    if (dataset->config->dataset.has_examples)
        return view;
    if (pad_id >= 0)
        view->history.pad_id = pad_id;
    settle_pad(view);
    return view;
}

pt_dataset *pt_dataset_continued(pt_arena *arena, const pt_dataset *dataset,
                                 const pt_data_history *past, pt_batch_phase reached,
                                 const char **harm)
{
    pt_dataset *view = pt_dataset_with_pad(arena, dataset, past->pad_id);
    if (past->n_epoch_phases || dataset->history.n_epoch_phases) {
        view->history = pt_resuming_history(arena, past, &view->history, reached, harm);
        pt_data_history_plan_batches(&view->history, arena, dataset->config, reached);
        return view;
    }
    pt_continuation next = pt_continuation_of(arena, past, &dataset->history, reached);
    next.history.pad_id = view->history.pad_id;
    view->history = next.history;
    pt_data_history_plan_batches(&view->history, arena, dataset->config, reached);
    view->readers = PT_NEW(arena, const pt_source *, next.history.n_sources);
    for (int i = 0; i < dataset->n_sources; i++)
        view->readers[next.places[i]] = &dataset->sources[i];
    *harm = next.harm;
    return view;
}

pt_status pt_dataset_recalled(const pt_dataset **out, pt_arena *arena, const pt_dataset *dataset,
                              const pt_data_history *past, pt_batch_phase batch, pt_error *err)
{
    pt_dataset *view = pt_dataset_with_pad(arena, dataset, -1);
    view->history = *past;
    *out = view;
    if (past->n_epoch_phases || dataset->history.n_epoch_phases) {
        bool is_same = past->n_epoch_phases && dataset->history.n_epoch_phases &&
                       pt_data_history_phase(past, batch.consumed_samples)->content ==
                           dataset->hashes[PT_TRAIN];
        return is_same ? PT_OK
                       : pt_fail(err, PT_ERR_INPUT,
                                 "the data has changed since. Name the rows and their options as "
                                 "they were.");
    }
    view->readers = PT_NEW(arena, const pt_source *, past->n_sources);
    for (int64_t i = 0; i < batch.size; i++) {
        int64_t source = pt_data_history_sample(past, batch.consumed_samples + i).source;
        if (!view->readers[source])
            PT_TRY(pt_recall_source(&view->readers[source], arena, &past->sources[source],
                                    dataset->sources, dataset->n_sources, err));
    }
    return PT_OK;
}

const pt_data_history *pt_dataset_history(const pt_dataset *dataset)
{
    return &dataset->history;
}

const pt_corpus_tokenizers *pt_dataset_tokenizers(const pt_dataset *dataset)
{
    return &dataset->tokenizers;
}

const json_t *pt_dataset_examples_record(const pt_dataset *dataset)
{
    return dataset->prepared.record;
}

int64_t pt_dataset_pad_id(const pt_dataset *dataset)
{
    return dataset->pad_id;
}

int64_t pt_dataset_samples(const pt_dataset *dataset, pt_split split)
{
    int64_t count = dataset->prepared.examples.splits[split].count;
    for (int i = 0; i < dataset->n_sources; i++)
        count += pt_source_cut_samples(&dataset->cuts[i], split);
    return count;
}

int64_t pt_dataset_tokens(const pt_dataset *dataset)
{
    int64_t count = dataset->prepared.examples.n_tokens;
    for (int i = 0; i < dataset->n_sources; i++)
        count += dataset->sources[i].n_tokens;
    return count;
}

uint64_t pt_dataset_fingerprint(const pt_dataset *dataset)
{
    uint64_t hash = (uint64_t)dataset->pad_id;
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        hash = pt_random_at(hash, dataset->hashes[split]);
    for (int i = 0; i < dataset->n_sources; i++) {
        hash = pt_random_at(hash, dataset->cuts[i].content.whole);
        for (int split = 1; split <= PT_SPLIT_COUNT; split++)
            hash = pt_random_at(hash, (uint64_t)dataset->cuts[i].bounds[split]);
    }
    return hash;
}

const char *pt_dataset_warning(const pt_dataset *dataset, pt_arena *arena)
{
    const char *warning = pt_summary_of_warnings(arena, &dataset->prepared);
    for (int i = 0; i < dataset->n_sources && !warning; i++)
        warning = pt_source_warning(&dataset->sources[i], arena);
    return warning;
}

static const char *describe_share(const pt_dataset *d, pt_arena *arena, int index)
{
    pt_split split = PT_TRAIN;
    int term = index;
    for (; term >= d->splits[split].count; split++)
        term -= d->splits[split].count;
    const pt_blend_phase *blend = &d->splits[split];
    return pt_arena_printf(arena, "%.3g%% of %s from \"%s\": ",
                           100.0 * (double)blend->terms[term].weight /
                               (double)pt_max(blend->sums[blend->count], 1),
                           pt_split_names[split], pt_text_visible(arena, d->sources[index].path));
}

const char *pt_dataset_describe(const pt_dataset *dataset, pt_arena *arena, int index,
                                int64_t n_trained)
{
    if (dataset->config->dataset.has_examples) {
        pt_lines summary = pt_summary_of_examples(arena, &dataset->prepared, dataset->config);
        return index < summary.count ? summary.lines[index] : NULL;
    }
    if (index == dataset->n_sources && dataset->pad_id >= 0)
        return pt_arena_printf(arena, "token %" PRId64 " is padding, and no target",
                               dataset->pad_id);
    if (index >= dataset->n_sources)
        return NULL;
    const char *text = pt_arena_printf(
        arena, "%s%s", dataset->n_sources > 1 ? describe_share(dataset, arena, index) : "",
        pt_source_describe(&dataset->sources[index], arena));
    int64_t n_samples = pt_source_cut_samples(&dataset->cuts[index], PT_TRAIN);
    if (!dataset->sources[index].path || n_samples == 0 || n_trained == 0)
        return text;
    /* The training sources come first, and the newest blend has them in that order. */
    const pt_data_history *history = &dataset->history;
    int64_t n_taken =
        pt_blend_phase_position(&history->blends[history->n_blends - 1], index, n_trained);
    int64_t n_tokens = 0;
    if (__builtin_mul_overflow(n_taken, dataset->config->dataset.seq_length, &n_tokens))
        n_tokens = INT64_MAX;
    double epochs = (double)n_taken / (double)n_samples;
    return pt_arena_printf(arena,
                           epochs < 1 ? "%s; the run takes %s tokens, or %.2g epochs"
                                      : "%s; the run takes %s tokens, or %.2f epochs",
                           text, pt_text_count(n_tokens).text, epochs);
}

typedef struct {
    const pt_source *source;
    int64_t epoch, first_token, n_tokens;
} choice;

static choice choose(const pt_dataset *d, pt_split split, int64_t number)
{
    bool trains = split == PT_TRAIN;
    pt_sample_choice sample =
        trains ? pt_data_history_sample(&d->history, number)
               : pt_blend_phase_sample(&d->splits[split], d->cuts, split, number);
    const pt_source *source = trains ? d->readers[sample.source] : &d->sources[sample.source];
    assert(source);
    return (choice){.source = source,
                    .epoch = sample.epoch,
                    .first_token = sample.first_token,
                    .n_tokens =
                        (trains ? d->history.sources : d->cuts)[sample.source].seq_length + 1};
}

pt_status pt_dataset_read(const pt_dataset *dataset, pt_split split, int64_t number,
                          int32_t *tokens, pt_error *err)
{
    choice c = choose(dataset, split, number);
    return pt_source_read(c.source, c.first_token, c.n_tokens, tokens, err);
}

const pt_held_out *pt_dataset_held_out(const pt_dataset *dataset, pt_split split)
{
    return &dataset->held_out[split];
}

/* Filler has the tokens of the first sample, so that it raises no amax. */
static pt_status read_held_out(const pt_dataset *d, pt_split split, int64_t number, pt_sample *out,
                               pt_error *err)
{
    pt_held_out_place place = pt_held_out_at(&d->held_out[split], number);
    bool is_filler = place.term < 0;
    if (is_filler)
        place = pt_held_out_at(&d->held_out[split], 0);
    pt_sample_choice sample = pt_source_cut_sample(
        d->cuts, d->splits[split].terms[place.term].source, split, place.position);
    PT_TRY(pt_source_read(&d->sources[sample.source], sample.first_token, out->length + 1,
                          out->tokens, err));
    pt_sample_from_stream(out, &d->config->dataset, d->pad_id);
    if (is_filler)
        pt_sample_mask(out);
    return PT_OK;
}

pt_status pt_dataset_sample(const pt_dataset *dataset, pt_split split, int64_t number,
                            pt_sample *out, pt_error *err)
{
    if (split != PT_TRAIN)
        return read_held_out(dataset, split, number, out, err);
    PT_TRY(pt_dataset_read(dataset, split, number, out->tokens, err));
    pt_sample_from_stream(out, &dataset->config->dataset, dataset->pad_id);
    return PT_OK;
}

pt_example pt_dataset_example_at(const pt_dataset *dataset, pt_split split, int64_t row)
{
    return pt_examples_at(&dataset->prepared.examples, split, row);
}

pt_example pt_dataset_example(const pt_dataset *dataset, pt_split split, int64_t number)
{
    if (split != PT_TRAIN)
        return pt_dataset_example_at(dataset, split, number);
    const pt_epoch_phase *phase = pt_data_history_phase(&dataset->history, number);
    pt_epoch_place place = pt_epochs_place(phase, number);
    pt_example example = pt_dataset_example_at(dataset, split, pt_epochs_row(phase, place));
    example.epoch = place.epoch;
    return example;
}

int64_t pt_dataset_eval_iters(const pt_dataset *dataset, pt_split split)
{
    const pt_config *config = dataset->config;
    int64_t size = config->validation.eval_global_batch_size;
    if (!config->dataset.has_examples)
        return pt_ceil_div(dataset->held_out[split].n_samples, size);
    int64_t n_whole = pt_ceil_div(dataset->prepared.examples.splits[split].count, size);
    return config->validation.takes_whole_split ? n_whole
                                                : pt_min(config->validation.eval_iters, n_whole);
}

int64_t pt_dataset_updates_left(const pt_dataset *dataset, int64_t iteration,
                                int64_t consumed_samples)
{
    const pt_config *config = dataset->config;
    if (config->validation.skip_train)
        return 0;
    if (config->train.num_epochs > 0 && config->dataset.has_examples)
        return pt_epochs_updates_left(pt_data_history_phase(&dataset->history, consumed_samples),
                                      consumed_samples, config->train.num_epochs);
    int64_t n_samples = config->train.train_samples;
    pt_batch_schedule batches = pt_batch_schedule_of(config);
    if (n_samples && (config->train.step_batch_size_schedule || config->train.num_epochs > 0))
        return (int64_t)pt_batch_schedule_updates(&batches, (double)consumed_samples,
                                                  (double)n_samples);
    return pt_max(n_samples ? (n_samples - consumed_samples) / config->train.global_batch_size
                            : config->train.train_iters - iteration,
                  0);
}

pt_status pt_dataset_locate(const pt_dataset *dataset, pt_split split, int64_t number,
                            pt_sample_place *out, pt_error *err)
{
    choice c = choose(dataset, split, number);
    *out = (pt_sample_place){.source = c.source->path,
                             .epoch = c.epoch,
                             .token = c.first_token,
                             .document = -1,
                             .n_tokens = c.n_tokens};
    if (!c.source->path)
        return PT_OK;
    const pt_source_part *part = pt_source_part_of(c.source, c.first_token);
    out->file = part->file.path;
    out->token -= part->first_token;
    out->byte = part->header_bytes + out->token * part->type.bytes;
    out->is_text = part->format == PT_TEXT_PART;
    if (out->is_text)
        out->document = part - c.source->parts;
    return part->format == PT_PAIR_PART
               ? pt_token_files_find_document(part, out->token, &out->document, err)
               : PT_OK;
}
