#include "exec/feed.h"

#include "base/count.h"
#include "model/rope.h"

pt_feed_arrays pt_feed_arrays_of(const void *feed, const pt_feed_layout *layout, int microbatch,
                                 int depth)
{
    int64_t slot = (int64_t)microbatch * (1 + layout->n_depths) + depth;
    int64_t narrow = slot * layout->n_tokens * (int64_t)sizeof(int32_t), wide = 2 * narrow;
    int64_t one = slot * (int64_t)sizeof(float);
    pt_feed_arrays arrays = {
        .places = pt_offset(feed, layout->places + wide),
        .tokens = pt_offset(feed, layout->tokens + narrow),
        .labels = pt_offset(feed, layout->labels + narrow),
        .positions = pt_offset(feed, layout->positions + narrow),
        .weight = pt_offset(feed, layout->weights + one),
    };
    if (layout->has_documents)
        arrays.document_starts = pt_offset(feed, layout->document_starts + narrow);
    if (layout->router_shares > layout->target_values)
        arrays.target_values = pt_offset(feed, layout->target_values + narrow);
    if (!layout->n_examples)
        return arrays;
    arrays.examples = pt_offset(feed, layout->examples + narrow);
    arrays.target_places = pt_offset(feed, layout->target_places + wide);
    arrays.target_rows = pt_offset(feed, layout->target_rows + narrow);
    arrays.target_labels = pt_offset(feed, layout->target_labels + narrow);
    arrays.router_shares =
        pt_offset(feed, layout->router_shares + one * layout->n_examples * PT_N_ROUTER_SHARES);
    return arrays;
}

void pt_feed_bind(pt_frame *frame, const void *feed, const pt_feed_layout *layout, int microbatch)
{
    pt_feed_arrays arrays = pt_feed_arrays_of(feed, layout, microbatch, frame->block->depth);
    frame->places = arrays.places;
    frame->tokens = arrays.tokens;
    frame->labels = arrays.labels;
    frame->positions = arrays.positions;
    frame->document_starts = arrays.document_starts;
    frame->examples = arrays.examples;
    frame->router_shares = arrays.router_shares;
    frame->targets = (pt_targets){.rows = arrays.target_rows,
                                  .labels = arrays.target_labels,
                                  .places = arrays.target_places,
                                  .values = arrays.target_values};
    frame->loss_weight = arrays.weight;
}

void pt_feed_clear(void *feed, const pt_feed_layout *layout)
{
    memset(pt_offset(feed, sizeof(pt_feed_head)), 0, (size_t)layout->end - sizeof(pt_feed_head));
}

pt_range pt_feed_piece(const pt_mesh *mesh, int rank, int64_t length, int half)
{
    int piece = pt_mesh_context_piece(mesh, pt_mesh_index(mesh, rank, PT_CP), half);
    return pt_range_share(length, 2 * mesh->size[PT_CP], piece);
}

/* Returns the position that `at` reads at a depth, or -1 if there is none. */
static int64_t ahead(const pt_config *config, const pt_sample *sample, int64_t at, int depth)
{
    int64_t later = at + depth;
    bool exists = later < sample->length &&
                  (!config->dataset.reset_attention_mask || sample->document_starts[later] <= at);
    return exists ? later : -1;
}

static int64_t count_targets(const pt_config *config, const pt_sample *sample, int depth)
{
    int64_t count = depth ? 0 : sample->n_targets;
    for (int64_t at = 0; depth && at < sample->length; at++) {
        int64_t from = ahead(config, sample, at, depth);
        count += from >= 0 && sample->targets[from] != PT_MASKED_LABEL;
    }
    return count;
}

/* `c` points at the next element to write in each array. */
static void take_tokens(pt_feed_arrays *c, const pt_config *config, const pt_sample *sample,
                        int64_t number, int depth, pt_range positions)
{
    const pt_dataset_config *dataset = &config->dataset;
    for (int64_t at = positions.first, end = at; at < positions.first + positions.count; at++) {
        int32_t start = sample->document_starts[at];
        while (end < sample->length && sample->document_starts[end] <= start)
            end++;
        int64_t from = ahead(config, sample, at, depth);
        *c->places++ = number * sample->length + at;
        *c->tokens++ = from < 0 ? 0 : sample->tokens[from];
        *c->labels++ = from < 0 ? PT_MASKED_LABEL : sample->targets[from];
        *c->positions++ = dataset->reset_position_ids ? pt_rope_row(config, at - start, end - start)
                                                      : pt_rope_row(config, at, sample->length);
        if (c->document_starts)
            *c->document_starts++ = start;
    }
}

/* Consecutive samples form a microbatch, and the data-parallel ranks take microbatches in turn. */
int64_t pt_feed_first_sample(const pt_mesh *mesh, int rank, const pt_action_list *list,
                             int microbatch)
{
    int64_t in_batch = (int64_t)microbatch * mesh->size[PT_DP] + pt_mesh_index(mesh, rank, PT_DP);
    return in_batch * list->micro_batch_size;
}

pt_status pt_feed_read(const pt_plan *plan, const pt_dataset *dataset, int rank,
                       const pt_action_list *list, pt_split split, int64_t first_sample,
                       pt_sample *sample, void *feed, pt_error *err)
{
    pt_feed_layout layout = pt_plan_feed(plan, list);
    int64_t dp = plan->mesh.size[PT_DP];

    for (int microbatch = 0; microbatch < list->n_microbatches; microbatch++) {
        int64_t first = first_sample + pt_feed_first_sample(&plan->mesh, rank, list, microbatch);
        pt_feed_arrays cursors[1 + PT_MOST_DEPTHS] = {0};
        int64_t n_targets[1 + PT_MOST_DEPTHS] = {0};
        for (int depth = 0; depth <= layout.n_depths; depth++)
            cursors[depth] = pt_feed_arrays_of(feed, &layout, microbatch, depth);
        if (cursors->target_values) /* Only the head's stage writes them. */
            memset(cursors->target_values, 0, (size_t)layout.n_tokens * sizeof(float));
        for (int64_t i = 0; i < list->micro_batch_size; i++) {
            int64_t number = first + i;
            PT_TRY(pt_dataset_sample(dataset, split, number, sample, err));
            for (int depth = 0; depth <= layout.n_depths; depth++) {
                for (int half = 0; half < 2; half++)
                    take_tokens(&cursors[depth], plan->config, sample, number, depth,
                                pt_feed_piece(&plan->mesh, rank, sample->length, half));
                n_targets[depth] += count_targets(plan->config, sample, depth);
            }
        }
        pt_microbatch_counts counts = {.n_targets = n_targets[0],
                                       .n_microbatches = list->n_microbatches * dp,
                                       .batch_size = pt_plan_batch_size(plan, list)};
        double weight = plan->model.objective->target_weight(plan->config, counts);
        /* A depth has fewer targets, which together weigh as much as the microbatch's own. */
        for (int depth = 0; depth <= layout.n_depths; depth++) {
            double scarcity = (double)pt_max(n_targets[0], 1) / (double)pt_max(n_targets[depth], 1);
            *cursors[depth].weight =
                (float)(weight * pt_objective_depth_share(plan->config, depth) * scarcity);
        }
    }
    return PT_OK;
}
