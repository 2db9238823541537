#include "data/history.h"

#include <assert.h>

#include "base/count.h"
#include "base/random.h"
#include "config/batch_schedule.h"
#include "data/interleave.h"
#include "data/shuffle.h"

int64_t pt_source_cut_samples(const pt_source_cut *source, pt_split split)
{
    return pt_max(source->bounds[split + 1] - source->bounds[split] - 1, 0) / source->seq_length;
}

void pt_blend_phase_weigh(pt_blend_phase *blend, pt_arena *arena)
{
    blend->leftover_sums = PT_NEW(arena, int64_t, blend->count + 1);
    blend->sums = PT_NEW(arena, int64_t, blend->count + 1);
    for (int i = 0; i < blend->count; i++) {
        const pt_blend_term *term = &blend->terms[i];
        int64_t leftover = blend->is_by_size ? term->weight : 0;
        if (leftover > 0 && term->position > 0)
            leftover = pt_round_up(term->position, term->weight) - term->position;
        blend->leftover_sums[i + 1] = blend->leftover_sums[i] + leftover;
        blend->sums[i + 1] = blend->sums[i] + term->weight;
    }
}

int64_t pt_blend_phase_position(const pt_blend_phase *blend, int term, int64_t number)
{
    int64_t count = pt_max(number - blend->first_sample, 0);
    int64_t n_leftovers = pt_min(count, blend->leftover_sums[blend->count]);
    return blend->terms[term].position +
           pt_interleave_taken(blend->leftover_sums, blend->count, term, n_leftovers) +
           pt_interleave_taken(blend->sums, blend->count, term, count - n_leftovers);
}

static int term_at(const pt_blend_phase *blend, int64_t number)
{
    int64_t count = number - blend->first_sample, n_leftovers = blend->leftover_sums[blend->count];
    assert(blend->sums[blend->count] > 0 && count >= 0);
    return count < n_leftovers
               ? pt_interleave_at(blend->leftover_sums, blend->count, count, &(int64_t){0})
               : pt_interleave_at(blend->sums, blend->count, count - n_leftovers, &(int64_t){0});
}

/* Evaluation follows neither the epoch nor the seed, so that its losses compare across runs. */
static uint64_t order_key(const pt_source_cut *source, pt_split split, int64_t epoch)
{
    uint64_t key =
        split == PT_TRAIN
            ? pt_random_at(pt_random_named((uint64_t)source->seed, "sample order"), (uint64_t)epoch)
            : pt_random_named(0, "evaluation order");
    return source->stream ? pt_random_at(key, (uint64_t)source->stream) : key;
}

pt_sample_choice pt_source_cut_sample(const pt_source_cut *sources, int64_t index, pt_split split,
                                      int64_t position)
{
    const pt_source_cut *source = &sources[index];
    int64_t n_samples = pt_source_cut_samples(source, split);
    assert(n_samples > 0);
    int64_t epoch = position / n_samples, sample = position % n_samples;
    if (source->shuffle)
        sample = pt_shuffle_at(order_key(source, split, epoch), n_samples, sample);
    return (pt_sample_choice){.source = index,
                              .epoch = epoch,
                              .first_token = source->bounds[split] + sample * source->seq_length};
}

pt_sample_choice pt_blend_phase_sample(const pt_blend_phase *blend, const pt_source_cut *sources,
                                       pt_split split, int64_t number)
{
    int term = term_at(blend, number);
    return pt_source_cut_sample(sources, blend->terms[term].source, split,
                                pt_blend_phase_position(blend, term, number));
}

pt_sample_choice pt_data_history_sample(const pt_data_history *history, int64_t number)
{
    const pt_blend_phase *blend = &history->blends[history->n_blends - 1];
    while (blend->first_sample > number)
        blend--;
    return pt_blend_phase_sample(blend, history->sources, PT_TRAIN, number);
}

const pt_epoch_phase *pt_data_history_phase(const pt_data_history *history, int64_t number)
{
    const pt_epoch_phase *phase = &history->epochs[history->n_epoch_phases - 1];
    while (phase > history->epochs && phase->first_sample > number)
        phase--;
    return phase;
}

void pt_data_history_plan_batches(pt_data_history *history, pt_arena *arena,
                                  const pt_config *config, pt_batch_phase reached)
{
    pt_batch_phase *phases = NULL;
    int count = 0;
    for (int i = 0; i < history->n_batches && history->batches[i].iteration < reached.iteration;
         i++)
        *PT_PUSH(arena, phases, count) = history->batches[i];
    pt_batch_schedule schedule = pt_batch_schedule_of(config);
    double consumed = (double)reached.consumed_samples;
    for (int i = 0; i < schedule.count; i++) {
        double n_before =
            pt_batch_schedule_updates(&schedule, consumed, schedule.steps[i].first_sample);
        double first = consumed + pt_batch_schedule_samples(&schedule, consumed, n_before);
        int64_t size = (int64_t)pt_batch_schedule_samples(&schedule, first, 1);
        if (count == 0 || phases[count - 1].size != size)
            *PT_PUSH(arena, phases, count) =
                (pt_batch_phase){.iteration = reached.iteration + (int64_t)n_before,
                                 .consumed_samples = (int64_t)first,
                                 .size = size};
    }
    history->batches = phases;
    history->n_batches = count;
}

bool pt_data_history_batch(pt_batch_phase *out, const pt_data_history *history, int64_t update)
{
    for (int i = history->n_batches - 1; i >= 0; i--) {
        pt_batch_phase from = history->batches[i];
        if (from.iteration >= update)
            continue;
        *out = (pt_batch_phase){.iteration = update - 1,
                                .consumed_samples = from.consumed_samples +
                                                    (update - 1 - from.iteration) * from.size,
                                .size = from.size};
        return true;
    }
    return false;
}
