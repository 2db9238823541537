#include "model/objective.h"

#include "base/count.h"

/* No rank knows how many targets the others have masked, so the weights assume that none has. */
static double every_position(const pt_config *config, int64_t batch_size)
{
    return (double)batch_size * (double)config->dataset.seq_length;
}

static double share_of_update(const pt_config *config, pt_microbatch_counts counts)
{
    return 1 / every_position(config, counts.batch_size);
}

/* Cross-entropy, averaged over all the targets of an update. */
static const pt_objective mean_over_targets = {
    .head = &pt_head_block,
    .target_weight = share_of_update,
    .planned_targets = every_position,
};

static double share_of_microbatch(const pt_config *config, pt_microbatch_counts counts)
{
    (void)config;
    return 1 / ((double)counts.n_microbatches * (double)pt_max(counts.n_targets, 1));
}

static double no_correction(const pt_config *config, int64_t batch_size)
{
    (void)config;
    (void)batch_size;
    return 0;
}

/* Cross-entropy, averaged over each microbatch's targets and then over the microbatches. */
static const pt_objective mean_over_microbatches = {
    .head = &pt_head_block,
    .target_weight = share_of_microbatch,
    .planned_targets = no_correction,
};

static double share_of_targets(const pt_config *config, pt_microbatch_counts counts)
{
    (void)config;
    return 1 / (double)counts.n_batch_targets;
}

/* Cross-entropy, averaged over all the targets of an update's examples. Every rank counts them. */
static const pt_objective mean_over_examples_targets = {
    .head = &pt_head_block,
    .target_weight = share_of_targets,
    .planned_targets = no_correction,
};

static double share_of_pairs(const pt_config *config, pt_microbatch_counts counts)
{
    (void)config;
    return 1 / (double)counts.n_batch_pairs;
}

/* DPO's sigmoid loss, averaged over an update's pairs. */
static const pt_objective mean_over_pairs = {
    .head = &pt_head_block,
    .target_weight = share_of_pairs,
    .planned_targets = no_correction,
    .compares_pairs = true,
};

const pt_objective *pt_objective_of(const pt_config *config)
{
    if (config->dataset.has_examples)
        return config->dpo.beta > 0 ? &mean_over_pairs : &mean_over_examples_targets;
    return config->model.calculate_per_token_loss ? &mean_over_targets : &mean_over_microbatches;
}
