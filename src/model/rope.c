#include "model/rope.h"

#include <math.h>

#include "config/longrope.h"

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

static bool has_both_lists(const pt_config *config)
{
    return config->model.longrope_short_factor &&
           config->dataset.seq_length > config->model.longrope_original_max_position_embeddings;
}

static int64_t rows_a_table(const pt_config *config)
{
    return config->dataset.seq_length +
           has_both_lists(config) * config->model.longrope_original_max_position_embeddings;
}

int64_t pt_rope_n_rows(const pt_config *config)
{
    return rows_a_table(config) * (config->model.window_rotary_base > 0 ? 2 : 1);
}

int32_t pt_rope_row(const pt_config *config, int64_t position, int64_t length)
{
    bool is_short = has_both_lists(config) && config->model.position_embedding_type == PT_ROPE &&
                    length <= config->model.longrope_original_max_position_embeddings;
    return (int32_t)(position + is_short * config->dataset.seq_length);
}

/* What a run of the table's rows has in common. */
typedef struct {
    double frequencies[PT_WIDEST_HEAD / 2];
    double amplitude, interpolation;
} waves;

static void find_waves(waves *w, const pt_model_config *config, int64_t n_pairs, bool of_window,
                       bool is_long)
{
    double base = of_window ? config->window_rotary_base : config->rotary_base;
    const char *factors = is_long ? config->longrope_long_factor : config->longrope_short_factor;
    bool has_factors = !of_window && pt_longrope_read(factors, w->frequencies, n_pairs) > 0;
    bool has_yarn = !of_window && config->yarn.factor > 0;
    w->amplitude = has_factors ? config->longrope_attention_factor
                   : has_yarn  ? config->yarn.amplitude
                               : 1;
    w->interpolation = of_window ? 1 : config->seq_len_interpolation_factor;
    for (int64_t pair = 0; pair < n_pairs; pair++) {
        double frequency = pow(base, -(double)pair / (double)n_pairs);
        if (has_factors)
            frequency /= w->frequencies[pair];
        if (!of_window && config->rope_scaling)
            frequency *= llama3_scale(config, frequency);
        if (has_yarn)
            frequency *= yarn_scale(config, n_pairs, pair);
        w->frequencies[pair] = frequency;
    }
}

void pt_rope_fill(const pt_config *config, int64_t first, int64_t count, float *table)
{
    int64_t n_pairs = pt_rope_width(&config->model) / 2, length = config->dataset.seq_length;
    waves w = {0};
    for (int64_t row = first; row < first + count; row++, table += 2 * n_pairs) {
        int64_t within = row % rows_a_table(config), position = within % length;
        if (row == first || position == 0)
            find_waves(&w, &config->model, n_pairs, row != within,
                       has_both_lists(config) && within < length);
        for (int64_t pair = 0; pair < n_pairs; pair++) {
            double angle = (double)position / w.interpolation * w.frequencies[pair];
            table[pair] = (float)(w.amplitude * cos(angle));
            table[n_pairs + pair] = (float)(w.amplitude * sin(angle));
        }
    }
}

void pt_rope_apply(pt_frame *frame, pt_matrix x, int64_t head_width, int64_t first_col,
                   bool inverse)
{
    const pt_model_config *config = &frame->config->model;
    bool has_own_table = frame->block->sublayer.has_window && config->window_rotary_base > 0;
    int64_t first_float = has_own_table * rows_a_table(frame->config) * pt_rope_width(config);
    pt_rope_op rope = {
        .x = x,
        .table = pt_offset(frame->rope_table, first_float * (int64_t)sizeof(float)),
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
