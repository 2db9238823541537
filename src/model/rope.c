#include "model/rope.h"

#include <math.h>

int64_t pt_rope_width(const pt_model_config *config)
{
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

void pt_rope_fill(const pt_model_config *config, int64_t first, int64_t count, float *table)
{
    int64_t width = pt_rope_width(config), n_pairs = width / 2;
    for (int64_t pair = 0; pair < n_pairs; pair++) {
        double frequency = pow(config->rotary_base, -(double)pair / (double)n_pairs);
        if (config->rope_scaling)
            frequency *= llama3_scale(config, frequency);
        for (int64_t row = 0; row < count; row++) {
            double angle = (double)(first + row) / config->seq_len_interpolation_factor * frequency;
            table[row * width + pair] = (float)cos(angle);
            table[row * width + n_pairs + pair] = (float)sin(angle);
        }
    }
}

void pt_rope_apply(pt_frame *frame, pt_matrix q, pt_matrix k, bool inverse)
{
    const pt_model_config *config = &frame->config->model;
    pt_rope_op rope = {
        .x = q,
        .table = frame->rope_table,
        .positions = frame->positions,
        .head_width = config->kv_channels,
        .n_pairs = pt_rope_width(config) / 2,
        .interleaved = config->rotary_interleaved,
        .inverse = inverse,
    };
    if (!rope.n_pairs)
        return;
    pt_frame_launch(frame, (pt_op){PT_OP_ROPE, .rope = rope});
    rope.x = k;
    pt_frame_launch(frame, (pt_op){PT_OP_ROPE, .rope = rope});
}
