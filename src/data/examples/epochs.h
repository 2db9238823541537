/* The order of training examples. Every update takes a whole batch of sample numbers, and an epoch
 * ends with its own last batch, so the numbers beyond an epoch's examples stand for filler. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A place in the order: `position` examples into an epoch. */
typedef struct {
    int64_t epoch, position;
} pt_epoch_place;

/* A stretch of a run in which neither the examples, their order nor the batch size changed. */
typedef struct {
    int64_t first_sample;
    pt_epoch_place start; /* The place of that sample. */
    int64_t batch_size, n_examples, seed;
    uint64_t content; /* pt_examples_hash() of the training split. */
    bool shuffle;
    bool drop_last; /* An epoch leaves out the examples that do not fill a batch. */
} pt_epoch_phase;

/* The place of sample `number`. Filler lies at or beyond the count of examples. */
pt_epoch_place pt_epochs_place(const pt_epoch_phase *phase, int64_t number);

/* The row at a place, or -1 for filler. */
int64_t pt_epochs_row(const pt_epoch_phase *phase, pt_epoch_place place);

/* How many updates, from sample `number` on, complete `n_epochs` of the whole run. */
int64_t pt_epochs_updates_left(const pt_epoch_phase *phase, int64_t number, double n_epochs);
