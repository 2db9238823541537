/* Mock examples: a random prompt and a reply that counts, both of uneven length. */
#include "base/count.h"
#include "base/random.h"
#include "data/examples/examples.h"

static uint64_t key_of(pt_split split, int64_t row)
{
    return pt_random_at(pt_random_at(pt_random_named(0, "mock examples"), split), (uint64_t)row);
}

static int64_t draw(uint64_t key, const char *name, int64_t index, int64_t count)
{
    return (int64_t)(pt_random_at(pt_random_named(key, name), (uint64_t)index) % (uint64_t)count);
}

static int64_t prompt_length(const pt_config *config, uint64_t key)
{
    return 1 + draw(key, "prompt length", 0, pt_max(config->dataset.seq_length / 3, 1));
}

static int64_t length_of(const pt_config *config, uint64_t key, int side)
{
    int64_t prompt = prompt_length(config, key);
    return prompt + 1 + draw(key, "length", side, pt_max(config->dataset.seq_length - prompt, 1));
}

/* A pair shares its prompt. The chosen reply counts in ones, and the rejected one in twos. */
static void write_sequence(int32_t *tokens, uint8_t *loss_mask, const pt_config *config,
                           uint64_t key, int side)
{
    int64_t prompt = prompt_length(config, key), length = length_of(config, key, side);
    int64_t vocab_size = config->model.vocab_size;
    for (int64_t i = 0; i < length; i++) {
        loss_mask[i] = i >= prompt;
        tokens[i] = (int32_t)(i < prompt ? draw(key, "prompt", i, vocab_size)
                                         : (tokens[i - 1] + 1 + side) % vocab_size);
    }
}

pt_examples pt_examples_mock(pt_arena *arena, const pt_config *config)
{
    pt_examples out = {0};
    int n_sides = config->dpo.beta > 0 ? 2 : 1;
    int64_t n_examples = 0;
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++) {
        out.splits[split].first = n_examples;
        out.splits[split].count =
            config->dataset.split[split] > 0 ? config->dataset.mock_examples : 0;
        n_examples += out.splits[split].count;
        for (int64_t s = 0; s < n_sides * out.splits[split].count; s++)
            out.n_tokens += length_of(config, key_of(split, s / n_sides), (int)(s % n_sides));
    }

    int32_t *tokens = PT_NEW(arena, int32_t, out.n_tokens);
    uint8_t *loss_mask = PT_NEW(arena, uint8_t, out.n_tokens);
    int64_t *starts = PT_NEW(arena, int64_t, n_sides * n_examples + 1);
    int64_t *members = PT_NEW(arena, int64_t, n_sides * n_examples);
    int64_t *example_starts = PT_NEW(arena, int64_t, n_examples + 1);
    int64_t s = 0;
    for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
        for (int64_t row = 0; row < out.splits[split].count; row++) {
            uint64_t key = key_of(split, row);
            for (int side = 0; side < n_sides; side++, s++) {
                write_sequence(tokens + starts[s], loss_mask + starts[s], config, key, side);
                starts[s + 1] = starts[s] + length_of(config, key, side);
                members[s] = s;
            }
            example_starts[s / n_sides] = s;
        }
    out.tokens = tokens;
    out.loss_mask = loss_mask;
    out.sequence_starts = starts;
    out.members = members;
    out.example_starts = example_starts;
    return out;
}
