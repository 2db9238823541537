/* The examples of fine-tuning, as tokens and masks in memory. */
#pragma once

#include "base/arena.h"
#include "config/config.h"

/* A sequence has from 2 to dataset.seq_length tokens, and at least one target. */
typedef struct {
    const int32_t *tokens;
    const uint8_t *loss_mask; /* 1 where the token is predicted, so never at the first. */
    int64_t length;
} pt_sequence;

/* The arrays of all splits, which docs/formats.md describes. */
typedef struct {
    const int32_t *tokens;
    const uint8_t *loss_mask;
    const int64_t *sequence_starts; /* Sequence s is tokens [starts[s], starts[s + 1]). */
    const int64_t *members;         /* The sequences of each example in turn. */
    const int64_t *example_starts;  /* Example e is members [starts[e], starts[e + 1]). */
    int64_t n_tokens;
    struct {
        int64_t first, count;
    } splits[PT_SPLIT_COUNT];
} pt_examples;

/* What a batch counts: one sequence, a chosen and then a rejected one, or an offline pack of any
 * number. The filler of a short batch has none. It borrows the arrays. */
typedef struct {
    int64_t row; /* Its index within the split; -1 for filler. */
    int64_t epoch;
    int64_t n_sequences;
    const int64_t *members;
    const pt_examples *all;
} pt_example;

/* A row that the split lacks gives filler. */
pt_example pt_examples_at(const pt_examples *examples, pt_split split, int64_t row);

pt_sequence pt_example_sequence(const pt_example *example, int64_t index);

/* A hash of a split's tokens and masks, and of how they are grouped. */
uint64_t pt_examples_hash(const pt_examples *examples, pt_split split);

/* Makes the examples of dataset.mock_examples, which live in `arena`. */
pt_examples pt_examples_mock(pt_arena *arena, const pt_config *config);
