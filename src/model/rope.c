#include "model/rope.h"

#include <math.h>

int64_t pt_rope_width(const pt_model_config *config)
{
    if (config->latent.qk_pos_emb_head_dim)
        return config->latent.qk_pos_emb_head_dim;
    if (config->position_embedding_type != PT_ROPE)
        return 0;
    return (int64_t)((double)config->kv_channels * config->rotary_percent);
}

/* Llama 3 slows the long waves by the factor, keeps the short ones, and blends those between. */
static double llama3_scale(const pt_model_config *config, double frequency)
{
    double turns = (double)config->old_context_len * frequency / (2 * M_PI);
    double kept =
        (turns - config->low_freq_factor) / (config->high_freq_factor - config->low_freq_factor);
    kept = fmin(fmax(kept, 0), 1);
    return kept + (1 - kept) / config->rope_scaling_factor;
}

/* The pair whose wave turns so many times over the original context. */
static double yarn_pair(const pt_model_config *config, int64_t n_pairs, double turns)
{
    return (double)n_pairs * log((double)config->yarn.original_context / (2 * M_PI * turns)) /
           log(config->rotary_base);
}

/* YaRN also slows only the long waves, with a blend that is linear in the pair's number. */
static double yarn_scale(const pt_model_config *config, int64_t n_pairs, int64_t pair)
{
    const pt_yarn_config *yarn = &config->yarn;
    double low = yarn_pair(config, n_pairs, yarn->beta_fast);
    double high = yarn_pair(config, n_pairs, yarn->beta_slow);
    low = fmax(yarn->rounds_range ? floor(low) : low, 0);
    high = fmin(yarn->rounds_range ? ceil(high) : high, 2 * (double)n_pairs - 1);
    double slowed = fmin(fmax(((double)pair - low) / (high == low ? 0.001 : high - low), 0), 1);
    return 1 - slowed + slowed / yarn->factor;
}

void pt_rope_fill(const pt_model_config *config, int64_t first, int64_t count, float *table)
{
    int64_t width = pt_rope_width(config), n_pairs = width / 2;
    double amplitude = config->yarn.factor > 0 ? config->yarn.amplitude : 1;
    for (int64_t pair = 0; pair < n_pairs; pair++) {
        double frequency = pow(config->rotary_base, -(double)pair / (double)n_pairs);
        if (config->rope_scaling)
            frequency *= llama3_scale(config, frequency);
        if (config->yarn.factor > 0)
            frequency *= yarn_scale(config, n_pairs, pair);
        for (int64_t row = 0; row < count; row++) {
            double angle = (double)(first + row) / config->seq_len_interpolation_factor * frequency;
            table[row * width + pair] = (float)(amplitude * cos(angle));
            table[row * width + n_pairs + pair] = (float)(amplitude * sin(angle));
        }
    }
}

void pt_rope_apply(pt_frame *frame, pt_matrix x, int64_t head_width, int64_t first_col,
                   bool inverse)
{
    const pt_model_config *config = &frame->config->model;
    pt_rope_op rope = {
        .x = x,
        .table = frame->rope_table,
        .positions = frame->positions,
        .head_width = head_width,
        .first_col = first_col,
        .n_pairs = pt_rope_width(config) / 2,
        .interleaved = config->rotary_interleaved,
        .inverse = inverse,
    };
    if (frame->block->sublayer.rotates)
        pt_frame_launch(frame, (pt_op){PT_OP_ROPE, .rope = rope});
}
