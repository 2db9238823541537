#include "exec/packing.h"

#include <assert.h>
#include <stdlib.h>

#include "base/count.h"

static void measure(pt_item *item)
{
    for (int64_t i = 0; i < item->sequences.count; i++) {
        pt_sequence sequence = pt_example_sequence(&item->example, item->sequences.first + i);
        item->length += sequence.length - 1;
        for (int64_t at = 1; at < sequence.length; at++)
            item->n_targets += sequence.loss_mask[at];
    }
}

void pt_items_add(pt_items *items, pt_arena *arena, const pt_config *config, pt_example example,
                  int64_t number)
{
    int n_sides = pt_objective_sides(config);
    for (int side = 0; example.n_sequences && side < n_sides; side++) {
        pt_item *item = PT_PUSH(arena, items->items, items->count);
        *item = (pt_item){.example = example,
                          .sequences = pt_range_share(example.n_sequences, n_sides, side),
                          .first_place = (number * n_sides + side) * config->dataset.seq_length};
        measure(item);
        items->n_rows += item->length;
        items->n_targets += item->n_targets;
    }
}

/* An item or a bin, with its tokens. */
typedef struct {
    int64_t length;
    int index;
} load;

static int compare_longest_first(const void *a, const void *b)
{
    const load *x = a, *y = b;
    return x->length != y->length ? (x->length < y->length ? 1 : -1) : x->index - y->index;
}

static bool is_lighter(load a, load b)
{
    return a.length != b.length ? a.length < b.length : a.index < b.index;
}

/* Restores a heap whose lightest bin has just grown. */
static void sink_first(load *heap, int count)
{
    load sinking = heap[0];
    int at = 0;
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_lighter(heap[child + 1], heap[child]);
        if (!is_lighter(heap[child], sinking))
            break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

/* Gives each item, longest first, to the lightest bin. Returns false once a bin overflows. */
static bool deal(int *bin_of, const load *sorted, int n_items, load *heap, int n_bins, int64_t room)
{
    for (int bin = 0; bin < n_bins; bin++)
        heap[bin] = (load){.index = bin};
    for (const load *item = sorted; item < sorted + n_items; item++) {
        bin_of[item->index] = heap->index;
        heap->length += item->length;
        if (heap->length > room)
            return false;
        sink_first(heap, n_bins);
    }
    return true;
}

pt_packing pt_packing_of(pt_arena *arena, const pt_plan *plan, const pt_action_list *list,
                         const pt_items *items)
{
    int dp = plan->mesh.size[PT_DP], count = pt_plan_fewest_microbatches(plan, list);
    int64_t room = list->micro_batch_size * plan->config->dataset.seq_length;
    load *sorted = PT_NEW(arena, load, items->count);
    for (int i = 0; i < items->count; i++)
        sorted[i] = (load){.length = items->items[i].length, .index = i};
    qsort(sorted, items->count, sizeof *sorted, compare_longest_first);

    int *bin_of = PT_NEW(arena, int, items->count);
    load *heap = PT_NEW(arena, load, (size_t)list->n_microbatches * dp);
    while (room * count * dp < items->n_rows ||
           !deal(bin_of, sorted, items->count, heap, count * dp, room)) {
        assert(count < list->n_microbatches);
        count = pt_plan_more_microbatches(list, count);
    }

    pt_packing packing = {.n_microbatches = count,
                          .bins = PT_NEW(arena, pt_bin, (size_t)count * dp)};
    for (int i = 0; i < items->count; i++) {
        pt_bin *bin = &packing.bins[bin_of[i]];
        *PT_PUSH(arena, bin->items, bin->count) = i;
        bin->length += items->items[i].length;
    }
    return packing;
}
