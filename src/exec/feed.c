#include "exec/feed.h"

#include "model/rope.h"

/* The next element to write in each of the feed's arrays. */
typedef struct {
    int64_t *places;
    int32_t *tokens, *labels, *positions, *document_starts;
} cursor;

static void take_tokens(cursor *c, const pt_config *config, const pt_sample *sample, int64_t number,
                        pt_range positions)
{
    const pt_dataset_config *dataset = &config->dataset;
    for (int64_t at = positions.first, end = at; at < positions.first + positions.count; at++) {
        int32_t start = sample->document_starts[at];
        while (end < sample->length && sample->document_starts[end] <= start)
            end++;
        *c->places++ = number * sample->length + at;
        *c->tokens++ = sample->tokens[at];
        *c->labels++ = sample->targets[at];
        *c->positions++ = dataset->reset_position_ids ? pt_rope_row(config, at - start, end - start)
                                                      : pt_rope_row(config, at, sample->length);
        if (dataset->reset_attention_mask)
            *c->document_starts++ = start;
    }
}

/* Takes the two pieces of a sample that belong to this context-parallel rank. */
static void take_sample(cursor *c, const pt_plan *plan, int rank, const pt_sample *sample,
                        int64_t number)
{
    const pt_mesh *mesh = &plan->mesh;
    for (int half = 0; half < 2; half++) {
        int piece = pt_mesh_context_piece(mesh, pt_mesh_index(mesh, rank, PT_CP), half);
        take_tokens(c, plan->config, sample, number,
                    pt_range_share(sample->length, 2 * mesh->size[PT_CP], piece));
    }
}

/* Consecutive samples form a microbatch, and the data-parallel ranks take microbatches in turn. */
pt_status pt_feed_read(const pt_plan *plan, const pt_dataset *dataset, int rank,
                       const pt_action_list *list, pt_split split, int64_t first_sample,
                       pt_sample *sample, void *feed, pt_error *err)
{
    pt_feed_layout layout = pt_plan_feed(plan, list);
    cursor c = {.places = pt_offset(feed, layout.places),
                .tokens = pt_offset(feed, layout.tokens),
                .labels = pt_offset(feed, layout.labels),
                .positions = pt_offset(feed, layout.positions),
                .document_starts = pt_offset(feed, layout.document_starts)};
    float *weights = pt_offset(feed, layout.weights);
    int64_t dp = plan->mesh.size[PT_DP];

    for (int microbatch = 0; microbatch < list->n_microbatches; microbatch++) {
        int64_t in_batch = microbatch * dp + pt_mesh_index(&plan->mesh, rank, PT_DP);
        pt_microbatch_counts counts = {.n_microbatches = list->n_microbatches * dp};
        for (int64_t i = 0; i < list->micro_batch_size; i++) {
            int64_t number = first_sample + in_batch * list->micro_batch_size + i;
            PT_TRY(pt_dataset_sample(dataset, split, number, sample, err));
            take_sample(&c, plan, rank, sample, number);
            counts.n_targets += sample->n_targets;
        }
        weights[microbatch] = (float)plan->model.objective->target_weight(plan->config, counts);
    }
    return PT_OK;
}
