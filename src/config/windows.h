/* Sliding windows: which layers attend to only their latest keys. */
#pragma once

#include "config/sublayers.h"

#define WINDOW_KEY "model.window_size"
#define WINDOW_SKIP_KEY "model.window_attn_skip_freq"

/* Whether the model has a window that is shorter than the trained length. */
static inline bool pt_window_cuts(const pt_config *config)
{
    return config->model.window > 0 && config->model.window < config->dataset.seq_length;
}

/* The most keys that a sublayer's queries see, or 0 if it is NULL or that is all of the trained
 * length. */
static inline int64_t pt_window_of(const pt_config *config, const pt_sublayer *attention)
{
    return pt_window_cuts(config) && attention && attention->has_window ? config->model.window : 0;
}

/* Whether the model has a window, and attention without it too. */
static inline bool pt_window_skips_layers(const pt_model_config *model)
{
    for (int64_t i = 0; model->window > 0 && i < model->num_layers; i++) {
        const pt_sublayer *attention = pt_layer_attention(&model->layers[i]);
        if (attention && !attention->has_window)
            return true;
    }
    return false;
}
