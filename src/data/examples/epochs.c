#include "data/examples/epochs.h"

#include "base/count.h"
#include "base/random.h"
#include "config/updates.h"
#include "data/shuffle.h"

/* The batches that are left of an epoch after `position` examples. */
static int64_t batches_from(const pt_epoch_phase *phase, int64_t position)
{
    int64_t n_left = phase->n_examples - position;
    bool drops = phase->drop_last && phase->n_examples >= phase->batch_size;
    return drops ? n_left / phase->batch_size : pt_ceil_div(n_left, phase->batch_size);
}

pt_epoch_place pt_epochs_place(const pt_epoch_phase *phase, int64_t number)
{
    int64_t n_taken = number - phase->first_sample;
    int64_t n_first = batches_from(phase, phase->start.position) * phase->batch_size;
    if (n_taken < n_first)
        return (pt_epoch_place){.epoch = phase->start.epoch,
                                .position = phase->start.position + n_taken};
    int64_t n_each = batches_from(phase, 0) * phase->batch_size;
    return (pt_epoch_place){.epoch = phase->start.epoch + 1 + (n_taken - n_first) / n_each,
                            .position = (n_taken - n_first) % n_each};
}

int64_t pt_epochs_row(const pt_epoch_phase *phase, pt_epoch_place place)
{
    if (place.position >= phase->n_examples)
        return -1;
    uint64_t key = pt_random_named((uint64_t)phase->seed, "example order");
    return phase->shuffle ? pt_shuffle_at(pt_random_at(key, (uint64_t)place.epoch),
                                          phase->n_examples, place.position)
                          : place.position;
}

/* The run ends at the place where one that always had this batch size would end. */
int64_t pt_epochs_updates_left(const pt_epoch_phase *phase, int64_t number, double n_epochs)
{
    int64_t per_epoch = batches_from(phase, 0);
    int64_t n_updates = (int64_t)pt_updates_in_epochs(n_epochs, (double)per_epoch);
    pt_epoch_place now = pt_epochs_place(phase, number);
    pt_epoch_place end = {.epoch = n_updates / per_epoch,
                          .position = n_updates % per_epoch * phase->batch_size};
    if (now.epoch > end.epoch)
        return 0;
    if (now.epoch == end.epoch)
        return pt_ceil_div(pt_max(end.position - now.position, 0), phase->batch_size);
    return batches_from(phase, now.position) + (end.epoch - now.epoch - 1) * per_epoch +
           n_updates % per_epoch;
}
