#include "data/examples/resuming.h"

#include <inttypes.h>

#include "base/count.h"
#include "base/text.h"
#include "data/shuffle.h"

/* Another order does no harm between epochs. */
static const char *difference(pt_arena *arena, const pt_epoch_phase *before,
                              const pt_epoch_phase *now, pt_epoch_place place)
{
    if (before->content != now->content && (place.epoch > 0 || place.position > 0))
        return pt_arena_printf(arena,
                               "the rows, their split, the tokenizer, the template or the sequence "
                               "length changed (there were %s examples, and there are %s)",
                               pt_text_count(before->n_examples).text,
                               pt_text_count(now->n_examples).text);
    if (place.position == 0)
        return NULL;
    return pt_shuffle_change(arena, (pt_shuffling){.is_on = before->shuffle, .seed = before->seed},
                             (pt_shuffling){.is_on = now->shuffle, .seed = now->seed});
}

static bool is_same_order(const pt_epoch_phase *a, const pt_epoch_phase *b)
{
    return a->content == b->content && a->n_examples == b->n_examples &&
           a->batch_size == b->batch_size && a->seed == b->seed && a->shuffle == b->shuffle &&
           a->drop_last == b->drop_last;
}

pt_data_history pt_resuming_history(pt_arena *arena, const pt_data_history *past,
                                    const pt_data_history *wanted, pt_batch_phase reached,
                                    const char **harm)
{
    pt_data_history h = *wanted;
    h.batches = NULL, h.n_batches = 0;
    h.epochs = NULL, h.n_epoch_phases = 0;
    pt_epoch_place place = {0};
    /* A history holds one kind of data, so after a change of kind it starts here. */
    if (!past->n_epoch_phases || !wanted->n_epoch_phases) {
        *harm = wanted->n_epoch_phases ? "a run on a stream of tokens would go on with examples"
                                       : "a run on examples would go on with a stream of tokens";
    } else {
        h.batches = past->batches, h.n_batches = past->n_batches;
        for (int i = 0; i < past->n_epoch_phases; i++)
            *PT_PUSH(arena, h.epochs, h.n_epoch_phases) = past->epochs[i];
        const pt_epoch_phase *before = pt_data_history_phase(past, reached.consumed_samples);
        place = pt_epochs_place(before, pt_max(reached.consumed_samples, before->first_sample));
        const char *change = difference(arena, before, wanted->epochs, place);
        *harm = change
                    ? pt_arena_printf(arena, "examples would repeat or be missed, since %s", change)
                    : NULL;
    }

    if (wanted->n_epoch_phases &&
        !(h.n_epoch_phases && is_same_order(&h.epochs[h.n_epoch_phases - 1], wanted->epochs))) {
        pt_epoch_phase next = *wanted->epochs;
        next.first_sample = reached.consumed_samples;
        next.start = (pt_epoch_place){.epoch = place.epoch,
                                      .position = pt_min(place.position, next.n_examples)};
        *PT_PUSH(arena, h.epochs, h.n_epoch_phases) = next;
    }
    return h;
}
