#include "data/held_out.h"

#include <string.h>

#include "base/count.h"

static void name_terms(pt_held_out *order, pt_arena *arena, const pt_source_cut *sources)
{
    const pt_blend_phase *blend = order->blend;
    order->name_of = PT_NEW(arena, int, blend->count);
    for (int term = 0; term < blend->count; term++) {
        if (!blend->terms[term].weight)
            continue;
        const char *path = sources[blend->terms[term].source].path;
        int index = 0;
        while (index < order->n_names && strcmp(order->names[index], path) != 0)
            index++;
        order->name_of[term] = index;
        if (index == order->n_names)
            *PT_PUSH(arena, order->names, order->n_names) = path;
    }
}

pt_held_out pt_held_out_of(pt_arena *arena, const pt_config *config, const pt_blend_phase *blend,
                           const pt_source_cut *sources, pt_split split)
{
    int count = blend->sums[blend->count] > 0 ? blend->count : 0;
    pt_held_out order = {.blend = blend,
                         .own_starts = PT_NEW(arena, int64_t, blend->count + 1),
                         .surplus_starts = PT_NEW(arena, int64_t, blend->count + 1),
                         .n_blended = PT_NEW(arena, int64_t, blend->count + 1)};
    bool is_full = config->validation.full_validation;
    int64_t n_wanted = config->validation.eval_iters * config->validation.eval_global_batch_size;
    for (int term = 0; term < count; term++) {
        int64_t n_held = pt_source_cut_samples(&sources[blend->terms[term].source], split);
        order.n_blended[term] = is_full ? n_held : pt_blend_phase_position(blend, term, n_wanted);
        int64_t n_own = is_full || count == 1 ? order.n_blended[term]
                                              : pt_min(pt_max(n_wanted / count, 1), n_held);
        order.own_starts[term + 1] = order.own_starts[term] + n_own;
        order.surplus_starts[term + 1] =
            order.surplus_starts[term] + pt_max(order.n_blended[term] - n_own, 0);
    }
    order.n_samples = order.own_starts[count];
    if (count > 1)
        name_terms(&order, arena, sources);
    if (!order.surplus_starts[count])
        return order;
    /* The runs share no microbatch, whose samples meet in FP8 scales and experts' capacities. */
    int64_t start = pt_round_up(order.n_samples, config->validation.eval_micro_batch_size);
    for (int term = 0; term <= count; term++)
        order.surplus_starts[term] += start;
    order.n_samples = order.surplus_starts[count];
    return order;
}

/* Returns the last term that starts at or before `number`. */
static int term_at(const int64_t *starts, int count, int64_t number)
{
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = low + (high - low) / 2;
        *(starts[middle] <= number ? &low : &high) = middle;
    }
    return low;
}

pt_held_out_place pt_held_out_at(const pt_held_out *order, int64_t number)
{
    int count = order->blend->count;
    bool is_own = number < order->own_starts[count];
    const int64_t *starts = is_own ? order->own_starts : order->surplus_starts;
    if (number < starts[0] || number >= starts[count])
        return (pt_held_out_place){.term = -1};
    int term = term_at(starts, count, number);
    int64_t position = number - starts[term];
    if (!is_own)
        position += order->own_starts[term + 1] - order->own_starts[term];
    return (pt_held_out_place){.term = term,
                               .position = position,
                               .is_own = is_own,
                               .is_blended = position < order->n_blended[term]};
}
