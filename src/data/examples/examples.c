#include "data/examples/examples.h"

#include "base/random.h"

pt_example pt_examples_at(const pt_examples *examples, pt_split split, int64_t row)
{
    if (row < 0 || row >= examples->splits[split].count)
        return (pt_example){.row = -1};
    const int64_t *start = examples->example_starts + examples->splits[split].first + row;
    return (pt_example){.row = row,
                        .n_sequences = start[1] - start[0],
                        .members = examples->members + start[0],
                        .all = examples};
}

pt_sequence pt_example_sequence(const pt_example *example, int64_t index)
{
    const int64_t *start = example->all->sequence_starts + example->members[index];
    return (pt_sequence){.tokens = example->all->tokens + start[0],
                         .loss_mask = example->all->loss_mask + start[0],
                         .length = start[1] - start[0]};
}

/* Checkpoints hold this hash, so its mixing may not change. The terms of the sum do not wait for
 * each other, as those of a chain would. */
static uint64_t hash_sequence(pt_sequence sequence)
{
    uint64_t sum = 0;
    for (int64_t i = 0; i < sequence.length; i++)
        sum += pt_random_mix((uint64_t)(i + 1) << 33 | (uint64_t)sequence.loss_mask[i] << 32 |
                             (uint32_t)sequence.tokens[i]);
    return sum;
}

uint64_t pt_examples_hash(const pt_examples *examples, pt_split split)
{
    uint64_t hash = 0;
    for (int64_t row = 0; row < examples->splits[split].count; row++) {
        pt_example example = pt_examples_at(examples, split, row);
        hash = pt_random_at(hash, (uint64_t)example.n_sequences);
        for (int64_t i = 0; i < example.n_sequences; i++)
            hash = pt_random_at(hash, hash_sequence(pt_example_sequence(&example, i)));
    }
    return hash;
}
