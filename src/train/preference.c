#include "train/preference.h"

#include <inttypes.h>

#include "base/count.h"
#include "train/queue.h"

#define SAVED_NAME PT_KEPT_PREFIX "reference_sums"

enum { CHOSEN, REJECTED, SIDES };

/* Checkpoints hold these bytes. */
struct pt_reference {
    uint64_t fingerprint; /* The data's. */
    double sums[][SIDES]; /* For the rows of each split in turn; NaN until they are found. */
};

static int64_t rows_before(const pt_dataset *dataset, pt_split split)
{
    int64_t count = 0;
    for (pt_split earlier = 0; earlier < split; earlier++)
        count += pt_dataset_samples(dataset, earlier);
    return count;
}

static double *reference_of(const pt_trainer *trainer, pt_split split, int64_t row)
{
    return trainer->reference->sums[rows_before(trainer->inputs->dataset, split) + row];
}

/* Held-out pairs are scored even if this job evaluates nothing, since a later one may. */
static bool is_unscored(const pt_trainer *trainer, pt_split split, int64_t row)
{
    bool is_unused = split == PT_TRAIN && trainer->inputs->plan->config->validation.skip_train;
    return !is_unused && row >= 0 && isnan(reference_of(trainer, split, row)[CHOSEN]);
}

int64_t pt_preference_n_unscored(const pt_trainer *trainer)
{
    int64_t count = 0;
    for (pt_split split = 0; trainer->reference && split < PT_SPLIT_COUNT; split++)
        for (int64_t row = 0; row < pt_dataset_samples(trainer->inputs->dataset, split); row++)
            count += is_unscored(trainer, split, row);
    return count;
}

pt_status pt_preference_open(pt_trainer *trainer, pt_arena *arena, pt_error *err)
{
    const pt_dataset *dataset = trainer->inputs->dataset;
    int64_t n_rows = rows_before(dataset, PT_SPLIT_COUNT);
    size_t bytes = sizeof(pt_reference) + (size_t)n_rows * SIDES * sizeof(double);
    pt_reference *reference = trainer->reference = pt_arena_alloc(arena, 1, bytes);
    reference->fingerprint = pt_dataset_fingerprint(dataset);
    for (int64_t row = 0; row < n_rows; row++)
        reference->sums[row][CHOSEN] = reference->sums[row][REJECTED] = NAN;

    pt_origin *origin = &trainer->origin;
    const pt_asset *saved = pt_assets_find(&origin->kept, SAVED_NAME);
    if (saved && saved->bytes == (int64_t)bytes &&
        memcmp(saved->data, &reference->fingerprint, sizeof reference->fingerprint) == 0)
        memcpy(reference, saved->data, bytes);
    if (origin->progress.iteration > 0 && pt_preference_n_unscored(trainer) > 0)
        return pt_fail(err, PT_ERR_INPUT,
                       "DPO compares with the model at update 0, but \"%s\" is at update %" PRId64
                       " and %s. To take it as a new reference, name it in "
                       "checkpoint.pretrained_checkpoint and save to another folder.",
                       origin->folder, origin->progress.iteration,
                       saved ? "holds that model's scores for other pairs or another seq_length"
                             : "was not trained with dpo.beta");
    pt_assets_put(&origin->kept, arena,
                  (pt_asset){.name = SAVED_NAME, .data = reference, .bytes = (int64_t)bytes});
    return PT_OK;
}

static pt_status keep_scores(pt_trainer *trainer, pt_split split, const pt_items *items,
                             const double *sums, pt_error *err)
{
    for (int i = 0; i < items->count; i++) {
        int64_t row = items->items[i].example.row;
        if (!isfinite(sums[i]))
            return pt_fail(err, PT_ERR_RUN,
                           "the initial model's log-probability of pair %" PRId64
                           " is not finite, so it cannot be DPO's reference. Check its weights, "
                           "or train in bf16 if it overflows fp16.",
                           row + 1);
        reference_of(trainer, split, row)[i % SIDES] = sums[i];
    }
    return PT_OK;
}

/* Scores the unscored pairs of one batch. Training's are taken as its first epoch takes them, so
 * the first update packs them alike, and its margins are exactly 0. */
static pt_status score_batch(pt_trainer *trainer, pt_split split, bool by_row, int64_t first,
                             pt_evaluation *out, pt_error *err)
{
    const pt_config *config = trainer->inputs->plan->config;
    pt_arena arena = {0};
    pt_items items = {0};
    for (int64_t at = first; at < first + config->train.global_batch_size; at++) {
        pt_example example = (by_row ? pt_dataset_example_at
                                     : pt_dataset_example)(trainer->inputs->dataset, split, at);
        if (is_unscored(trainer, split, example.row))
            pt_items_add(&items, &arena, config, example, at);
    }
    if (!items.count)
        return PT_OK;
    double *sums = PT_NEW(&arena, double, items.count);
    pt_trainer_slot *slot = pt_queue_begin(trainer, 0);
    pt_status status =
        pt_queue_score(trainer, slot, &trainer->executor.stage->scoring, &items, false, sums, err);
    if (status == PT_OK)
        pt_evaluation_note(out, &slot->outcome->totals);
    if (status == PT_OK && !out->has_failed)
        status = keep_scores(trainer, split, &items, sums, err);
    pt_arena_free(&arena);
    return status;
}

static pt_status score_split(pt_trainer *trainer, pt_split split, bool by_row, pt_evaluation *out,
                             pt_error *err)
{
    int64_t n_rows = pt_dataset_samples(trainer->inputs->dataset, split);
    int64_t batch = trainer->inputs->plan->config->train.global_batch_size;
    for (int64_t first = 0; first < n_rows && !out->stopping && !out->has_failed; first += batch)
        PT_TRY(score_batch(trainer, split, by_row, first, out, err));
    return PT_OK;
}

pt_status pt_preference_score_reference(pt_trainer *trainer, pt_evaluation *out, pt_error *err)
{
    *out = (pt_evaluation){0};
    if (!pt_preference_n_unscored(trainer))
        return PT_OK;
    if (!trainer->inputs->plan->config->validation.skip_train)
        PT_TRY(score_split(trainer, PT_TRAIN, false, out, err));
    /* An epoch may leave out its last rows. */
    for (pt_split split = 0; split < PT_SPLIT_COUNT; split++)
        PT_TRY(score_split(trainer, split, true, out, err));
    return PT_OK;
}

/* The loss is -log σ(margin), written so that neither sign overflows. */
static void weigh_pair(pt_pair_sums *all, pt_item *sides, const double *sums,
                       const double *reference, double beta)
{
    double margin =
        beta * ((sums[CHOSEN] - reference[CHOSEN]) - (sums[REJECTED] - reference[REJECTED]));
    all->loss += log1p(exp(-fabs(margin))) + fmax(-margin, 0);
    all->margin += margin;
    all->n_right += margin > 0;
    all->count++;
    sides[CHOSEN].weight = (float)(beta / (1 + exp(margin)));
    sides[REJECTED].weight = -sides[CHOSEN].weight;
}

pt_status pt_preference_weigh(pt_trainer *trainer, pt_trainer_slot *slot,
                              const pt_action_list *list, pt_split split, pt_items *items,
                              pt_error *err)
{
    pt_arena arena = {0};
    double *sums = PT_NEW(&arena, double, items->count);
    pt_status status = pt_queue_score(trainer, slot, list, items, split == PT_TRAIN, sums, err);
    for (int i = 0; status == PT_OK && i < items->count; i += SIDES)
        weigh_pair(&slot->pairs, &items->items[i], &sums[i],
                   reference_of(trainer, split, items->items[i].example.row),
                   trainer->inputs->plan->config->dpo.beta);
    pt_arena_free(&arena);
    return status;
}
