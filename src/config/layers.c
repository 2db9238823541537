#include "config/layers.h"

#include <math.h>
#include <string.h>

#include "config/pipeline.h"
#include "config/resolve/formulas.h"

static void read_pattern(pt_settings *s, const char *pattern)
{
    pt_layer *layers = PT_NEW(s->arena, pt_layer, strlen(pattern));
    for (size_t i = 0; pattern[i]; i++) {
        char symbol = pattern[i];
        layers[i].attention = symbol == '*'   ? PT_PLAIN_ATTENTION
                              : symbol == '+' ? PT_LATENT_ATTENTION
                                              : PT_NO_ATTENTION;
        layers[i].mlp = symbol == '-' ? PT_DENSE_MLP : symbol == 'E' ? PT_EXPERT_MLP : PT_NO_MLP;
    }
    s->layers = layers;
    DERIVE("sublayers", GET("model.num_layers"));
    DERIVE("has_attention", IS_SET(PATTERN_KEY) && strpbrk(pattern, "*+"));
    DERIVE("has_latents", IS_SET(PATTERN_KEY) && strchr(pattern, '+'));
    DERIVE("has_mlp", IS_SET(PATTERN_KEY) && strchr(pattern, '-'));
    DERIVE("has_experts", IS_SET(PATTERN_KEY) && strchr(pattern, 'E'));
}

/* A 0 or a 1 for each layer; or NULL for a model that is dense or in doubt. */
static const char *expert_layers(pt_settings *s, int n_layers)
{
    static const char fix[] = "Write N for experts in every Nth layer from the first, or a 0 or a "
                              "1 for each layer, as in [0, 1, 1] or \"[0]*1+[1]*2\".";
    s->read_doubt = false;
    if (!ON(EXPERTS_KEY) || !ON("model.num_layers") || !IS_SET(FREQUENCY_KEY) || s->read_doubt)
        return NULL;
    if (s->imported_experts && !WRITTEN(FREQUENCY_KEY))
        return s->imported_experts;
    const char *written =
        pt_layers_read_frequency(s, FREQUENCY_KEY, n_layers, "moe-layers", fix).marks;
    if (written && s->imported_experts && strcmp(written, s->imported_experts) != 0)
        pt_settings_report(s, "architecture", FREQUENCY_KEY " checkpoint.pretrained_checkpoint",
                           NULL,
                           FREQUENCY_KEY " puts experts in other layers than the imported model's",
                           "Remove " FREQUENCY_KEY ": the imported model supplies it.");
    return written;
}

/* Reads the keys that `list` came from, for their doubt. */
static bool lists(pt_settings *s, const char *list, char symbol)
{
    bool listed = !IS_SET(PATTERN_KEY) && ON(EXPERTS_KEY) && ON("model.num_layers") &&
                  IS_SET(FREQUENCY_KEY) && list;
    return strchr(listed ? list : "0", symbol);
}

static void read_pairs(pt_settings *s)
{
    int n_layers = (int)fmin(GET("model.num_layers"), PT_MAX_LAYERS);
    const char *experts = expert_layers(s, n_layers);
    pt_layer dense = {ON(LATENT_KEY) ? PT_LATENT_ATTENTION : PT_PLAIN_ATTENTION, PT_DENSE_MLP};
    pt_layer *layers = PT_NEW(s->arena, pt_layer, n_layers);
    for (int i = 0; i < n_layers; i++) {
        layers[i] = dense;
        if (experts && experts[i] == '1')
            layers[i].mlp = PT_EXPERT_MLP;
    }
    s->layers = layers;
    DERIVE("sublayers", 2 * GET("model.num_layers"));
    DERIVE("has_attention", !IS_SET(PATTERN_KEY));
    DERIVE("has_latents", !IS_SET(PATTERN_KEY) && ON(LATENT_KEY));
    DERIVE("has_mlp", lists(s, experts, '0'));
    DERIVE("has_experts", lists(s, experts, '1'));
}

void pt_layers_read(pt_settings *s)
{
    const char *pattern = pt_settings_at(s, PATTERN_KEY)->text;
    if (pattern)
        read_pattern(s, pattern);
    else
        read_pairs(s);
}

bool pt_layers_have(const pt_model_config *model, pt_layer sublayers)
{
    for (const pt_layer *l = model->layers; l < model->layers + model->num_layers; l++)
        if ((l->attention != PT_NO_ATTENTION && l->attention == sublayers.attention) ||
            (l->mlp != PT_NO_MLP && l->mlp == sublayers.mlp))
            return true;
    return false;
}
