#include "config/sublayers.h"

#include <math.h>
#include <string.h>

#include "base/count.h"

#define SIZE(field) .key = "model." #field, .offset = offsetof(pt_model_config, field)

const pt_kind_row pt_sublayer_kinds[PT_SUBLAYER_KINDS] = {
    [PT_PLAIN_ATTENTION] =
        {
            .symbol = '*',
            .module = "self_attention",
            .is_mixer = true,
            .is_attention = true,
            .present = "has_attention",
            .sizes = {{SIZE(num_attention_heads), .split = PT_BY_TP},
                      {SIZE(num_query_groups), .split = PT_BY_TP, .replicates = true}},
        },
    [PT_LATENT_ATTENTION] =
        {
            .symbol = '+',
            .module = "self_attention",
            .is_mixer = true,
            .is_attention = true,
            .always_rotates = true,
            .present = "has_latents",
            .sizes = {{SIZE(num_attention_heads), .split = PT_BY_TP},
                      {SIZE(latent.q_lora_rank), .shrinks = true},
                      {SIZE(latent.kv_lora_rank), .shrinks = true}},
        },
    [PT_DENSE_MLP] =
        {
            .symbol = '-',
            .module = "mlp",
            .present = "has_mlp",
            .sizes = {{SIZE(ffn_hidden_size), .split = PT_BY_TP, .shrinks = true}},
        },
    [PT_EXPERT_MLP] =
        {
            .symbol = 'E',
            .module = "mlp",
            .present = "has_experts",
            .sizes = {{SIZE(moe.n_experts), .split = PT_BY_EP},
                      {SIZE(moe.ffn_hidden_size), .split = PT_BY_ETP, .shrinks = true},
                      {SIZE(moe.shared_hidden_size), .split = PT_BY_TP, .shrinks = true},
                      {SIZE(moe_latent_size), .shrinks = true}},
        },
    [PT_MAMBA] =
        {
            .symbol = 'M',
            .module = "mixer",
            .is_mixer = true,
            .present = "has_mamba",
            .sizes = {{SIZE(mamba_num_heads), .split = PT_BY_TP, .by_cp = PT_CP_SPLITS},
                      {SIZE(mamba_num_groups), .split = PT_BY_TP, .by_cp = PT_CP_SPLITS_OR_SHARES}},
        },
    [PT_DELTA_NET] =
        {
            .symbol = 'G',
            .module = "self_attention",
            .is_mixer = true,
            .present = "has_delta_nets",
            .sizes = {{SIZE(linear_num_key_heads), .split = PT_BY_TP, .by_cp = PT_CP_SPLITS}},
        },
};

pt_sublayer_kind pt_sublayer_kind_of(char symbol)
{
    pt_sublayer_kind kind = 0;
    while (kind < PT_SUBLAYER_KINDS && pt_sublayer_kinds[kind].symbol != symbol)
        kind++;
    return kind;
}

bool pt_symbol_is_attention(char symbol)
{
    pt_sublayer_kind kind = pt_sublayer_kind_of(symbol);
    return kind < PT_SUBLAYER_KINDS && pt_sublayer_kinds[kind].is_attention;
}

bool pt_size_splits(const pt_sublayer_size *size, double value, double n_ranks, double cp)
{
    double held = value / n_ranks;
    if (size->by_cp != PT_CP_KEEPS && fmod(held, cp) != 0 &&
        (size->by_cp == PT_CP_SPLITS || fmod(cp, held) != 0))
        return false;
    return fmod(value, n_ranks) == 0 || (size->replicates && fmod(n_ranks, value) == 0);
}

static int64_t value_of(const pt_model_config *model, const pt_sublayer_size *size)
{
    return *(const int64_t *)((const char *)model + size->offset);
}

static int64_t ranks_of(const pt_model_config *model, const pt_sublayer_size *size)
{
    const int64_t ranks[PT_SPLITTER_COUNT] = {[PT_UNSPLIT] = 1,
                                              [PT_BY_TP] = model->tensor_model_parallel_size,
                                              [PT_BY_ETP] = model->expert_tensor_parallel_size,
                                              [PT_BY_EP] = model->expert_model_parallel_size};
    return ranks[size->split];
}

bool pt_layers_split(const pt_model_config *model)
{
    for (pt_sublayer_kind kind = 0; kind < PT_SUBLAYER_KINDS; kind++)
        PT_FOR_SIZES (size, kind)
            if (!pt_size_splits(size, (double)value_of(model, size), (double)ranks_of(model, size),
                                (double)model->context_parallel_size) &&
                pt_layers_have(model, kind))
                return false;
    return true;
}

void pt_layers_shrink(pt_model_config *model, int64_t shrink(int64_t width, int64_t n_ranks))
{
    /* Two kinds may share a width, which must shrink only once. */
    const pt_model_config whole = *model;
    for (pt_sublayer_kind kind = 0; kind < PT_SUBLAYER_KINDS; kind++)
        PT_FOR_SIZES (size, kind)
            if (size->shrinks)
                *(int64_t *)((char *)model + size->offset) =
                    shrink(value_of(&whole, size), ranks_of(&whole, size));
}

void pt_layers_shrink_recurrent_heads(pt_model_config *model)
{
    int64_t tp = model->tensor_model_parallel_size, cp = model->context_parallel_size;
    if (model->mamba_num_heads) {
        int64_t held = pt_max(model->mamba_num_groups / tp, 1);
        int64_t groups = held >= cp ? cp * pt_min(held / cp, 2) : cp % held ? 1 : held;
        int64_t served = model->mamba_num_heads > model->mamba_num_groups ? 2 : 1;
        model->mamba_num_groups = tp * groups;
        model->mamba_num_heads = tp * pt_round_up(groups * served, cp);
    }
    int64_t served = model->linear_num_value_heads > model->linear_num_key_heads ? 2 : 1;
    model->linear_num_key_heads = tp * cp * (model->linear_num_key_heads > tp * cp ? 2 : 1);
    model->linear_num_value_heads = served * model->linear_num_key_heads;
}

uint64_t pt_sublayer_identity(pt_sublayer sublayer)
{
    return (uint64_t)sublayer.kind << 16 | sublayer.norms << 8 | sublayer.has_window << 1 |
           sublayer.rotates;
}

static const pt_sublayer *find(const pt_layer *layer, bool is_mixer)
{
    for (int i = 0; i < layer->n_sublayers; i++)
        if (pt_sublayer_kinds[layer->sublayers[i].kind].is_mixer == is_mixer)
            return &layer->sublayers[i];
    return NULL;
}

const pt_sublayer *pt_layer_mixer(const pt_layer *layer)
{
    return find(layer, true);
}

const pt_sublayer *pt_layer_attention(const pt_layer *layer)
{
    const pt_sublayer *mixer = pt_layer_mixer(layer);
    return mixer && pt_sublayer_kinds[mixer->kind].is_attention ? mixer : NULL;
}

const pt_sublayer *pt_layer_mlp(const pt_layer *layer)
{
    return find(layer, false);
}

bool pt_layer_has(const pt_layer *layer, pt_sublayer_kind kind)
{
    const pt_sublayer *sublayer = find(layer, pt_sublayer_kinds[kind].is_mixer);
    return sublayer && sublayer->kind == kind;
}

bool pt_layers_have(const pt_model_config *model, pt_sublayer_kind kind)
{
    for (int64_t i = 0; i < model->num_layers; i++)
        if (pt_layer_has(&model->layers[i], kind))
            return true;
    return false;
}

/* Each symbol of the pattern stands for the decoder's last sublayer of that kind. */
pt_layer pt_prediction_layer(const pt_model_config *model)
{
    const char *symbol = model->mtp_hybrid_override_pattern;
    if (!symbol)
        return model->layers[model->num_layers - 1];
    pt_layer layer = {0};
    for (; *symbol && layer.n_sublayers < PT_MAX_SUBLAYERS; symbol++) {
        pt_sublayer_kind kind = pt_sublayer_kind_of(*symbol);
        for (int64_t i = model->num_layers - 1; i >= 0 && kind < PT_SUBLAYER_KINDS; i--)
            if (pt_layer_has(&model->layers[i], kind)) {
                layer.sublayers[layer.n_sublayers++] =
                    *find(&model->layers[i], pt_sublayer_kinds[kind].is_mixer);
                break;
            }
    }
    return layer;
}

static bool is_marked(const char *marks, int64_t layer)
{
    return marks && marks[layer] == '1';
}

static pt_sublayer describe(const pt_model_config *model, pt_layers_text text, int64_t layer,
                            pt_sublayer_kind kind)
{
    pt_sublayer sublayer = {.kind = kind,
                            .norms = PT_INPUT_NORM * model->pre_sublayer_norm |
                                     PT_OUTPUT_NORM * model->post_sublayer_norm};
    if (!pt_sublayer_kinds[kind].is_attention)
        return sublayer;
    sublayer.has_window = model->window > 0 && is_marked(text.windowed, layer);
    sublayer.rotates =
        pt_sublayer_kinds[kind].always_rotates ||
        (model->position_embedding_type == PT_ROPE && !is_marked(text.unrotated, layer));
    sublayer.norms |= model->qk_layernorm ? PT_QK_NORMS : 0;
    return sublayer;
}

bool pt_layers_from_text(pt_model_config *model, pt_arena *arena, pt_layers_text text)
{
    const char *at = text.symbols;
    if (model->num_layers > (int64_t)strlen(at))
        return false;
    pt_layer *layers = PT_NEW(arena, pt_layer, model->num_layers);
    model->layers = layers;
    for (int64_t i = 0; i < model->num_layers; i++) {
        if (i > 0 && *at++ != ' ')
            return false;
        /* A layer is a mixer, an MLP, or the one and then the other. */
        pt_layer *layer = &layers[i];
        for (int is_mixer = 1; is_mixer >= 0; is_mixer--) {
            pt_sublayer_kind kind = pt_sublayer_kind_of(*at);
            if (kind == PT_SUBLAYER_KINDS || pt_sublayer_kinds[kind].is_mixer != is_mixer)
                continue;
            layer->sublayers[layer->n_sublayers++] = describe(model, text, i, kind);
            at++;
        }
        if (!layer->n_sublayers)
            return false;
    }
    return !*at;
}

const char *pt_layers_spell(pt_arena *arena, const pt_model_config *model, const char *separator)
{
    char *text = PT_NEW(arena, char, model->num_layers *(PT_MAX_SUBLAYERS + strlen(separator)) + 1);
    char *end = text;
    for (int64_t i = 0; i < model->num_layers; i++) {
        end = stpcpy(end, i ? separator : "");
        for (int j = 0; j < model->layers[i].n_sublayers; j++)
            *end++ = pt_sublayer_kinds[model->layers[i].sublayers[j].kind].symbol;
    }
    return text;
}

pt_layers_text pt_layers_to_text(pt_arena *arena, const pt_model_config *model)
{
    char *windowed = PT_NEW(arena, char, model->num_layers + 1);
    char *unrotated = PT_NEW(arena, char, model->num_layers + 1);
    bool has_rope = model->position_embedding_type == PT_ROPE;
    for (int64_t i = 0; i < model->num_layers; i++) {
        const pt_sublayer *attention = pt_layer_attention(&model->layers[i]);
        windowed[i] = attention && attention->has_window ? '1' : '0';
        unrotated[i] = attention && has_rope && !attention->rotates ? '1' : '0';
    }
    return (pt_layers_text){.symbols = pt_layers_spell(arena, model, " "),
                            .windowed = model->window ? windowed : NULL,
                            .unrotated = strchr(unrotated, '1') ? unrotated : NULL};
}
