#include "exec/feed.h"

#include "base/count.h"

double pt_feed_planned_targets(const pt_config *config)
{
    return config->model.calculate_per_token_loss
               ? (double)config->train.global_batch_size * (double)config->dataset.seq_length
               : 0;
}

/* Without a per-token loss the objective is the mean of the microbatches' means, each over whole
 * sequences. */
static float target_weight(const pt_plan *plan, const pt_action_list *list, int64_t n_targets)
{
    double planned = pt_feed_planned_targets(plan->config);
    double n_means = (double)list->n_microbatches * plan->mesh.size[PT_DP];
    return (float)(1 / (planned > 0 ? planned : n_means * (double)pt_max(n_targets, 1)));
}

/* `input` points into a sample, and the target follows it. */
static bool has_target(const pt_dataset_config *dataset, int64_t pad_id, const int32_t *input)
{
    return !(dataset->eod_mask_loss && input[0] == dataset->eod_id) && input[1] != pad_id;
}

typedef struct {
    int64_t pad_id;
    int64_t *places;
    int32_t *tokens, *labels, *positions, *document_starts;
} cursor;

/* A document starts after the token that ends another, or with the sample. */
static int64_t document_start(const pt_dataset_config *dataset, const int32_t *sample, int64_t at)
{
    while (at > 0 && sample[at - 1] != dataset->eod_id)
        at--;
    return at;
}

static void take_tokens(cursor *c, const pt_dataset_config *dataset, const int32_t *sample,
                        int64_t number, pt_range positions)
{
    int64_t start = document_start(dataset, sample, positions.first);
    for (int64_t at = positions.first; at < positions.first + positions.count; at++) {
        *c->places++ = number * dataset->seq_length + at;
        *c->tokens++ = sample[at];
        *c->labels++ =
            has_target(dataset, c->pad_id, sample + at) ? sample[at + 1] : PT_MASKED_LABEL;
        *c->positions++ = (int32_t)(dataset->reset_position_ids ? at - start : at);
        if (dataset->reset_attention_mask)
            *c->document_starts++ = (int32_t)start;
        if (sample[at] == dataset->eod_id)
            start = at + 1;
    }
}

/* Takes the rank's pieces of a sample, and returns the targets in all of it. */
static int64_t take_sample(cursor *c, const pt_plan *plan, int rank, const int32_t *sample,
                           int64_t number)
{
    const pt_mesh *mesh = &plan->mesh;
    const pt_dataset_config *dataset = &plan->config->dataset;
    for (int half = 0; half < 2; half++) {
        int piece = pt_mesh_context_piece(mesh, pt_mesh_index(mesh, rank, PT_CP), half);
        take_tokens(c, dataset, sample, number,
                    pt_range_share(dataset->seq_length, 2 * mesh->size[PT_CP], piece));
    }
    if (!dataset->eod_mask_loss && c->pad_id < 0)
        return dataset->seq_length;
    int64_t n_targets = 0;
    for (int64_t at = 0; at < dataset->seq_length; at++)
        n_targets += has_target(dataset, c->pad_id, sample + at);
    return n_targets;
}

/* Each microbatch of a global batch takes the next run of samples, and deals it out along dp. */
pt_status pt_feed_read(const pt_plan *plan, const pt_dataset *dataset, int rank,
                       const pt_action_list *list, pt_split split, int64_t first_sample,
                       int32_t *sample, void *feed, pt_error *err)
{
    pt_feed_layout layout = pt_plan_feed(plan, list);
    cursor c = {.pad_id = pt_dataset_pad_id(dataset),
                .places = pt_offset(feed, layout.places),
                .tokens = pt_offset(feed, layout.tokens),
                .labels = pt_offset(feed, layout.labels),
                .positions = pt_offset(feed, layout.positions),
                .document_starts = pt_offset(feed, layout.document_starts)};
    float *weights = pt_offset(feed, layout.weights);

    for (int microbatch = 0; microbatch < list->n_microbatches; microbatch++) {
        int64_t run =
            (int64_t)microbatch * plan->mesh.size[PT_DP] + pt_mesh_index(&plan->mesh, rank, PT_DP);
        int64_t n_targets = 0;
        for (int64_t i = 0; i < list->micro_batch_size; i++) {
            int64_t number = first_sample + run * list->micro_batch_size + i;
            PT_TRY(pt_dataset_read(dataset, split, number, sample, err));
            n_targets += take_sample(&c, plan, rank, sample, number);
        }
        weights[microbatch] = target_weight(plan, list, n_targets);
    }
    return PT_OK;
}
