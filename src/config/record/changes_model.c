/* Classifies the changes to the fields that define a model, by the roles of their rows. */
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "config/layers.h"
#include "config/pipeline.h"
#include "config/record/changes.h"
#include "config/record/format.h"
#include "config/windows.h"
#include "config/yarn.h"

/* RoPE scaling that is off is the same as scaling by a factor of 1. */
static double llama3_factor(const pt_model_config *m)
{
    return m->rope_scaling ? m->rope_scaling_factor : 1;
}

static pt_yarn_config yarn_of(const pt_model_config *m)
{
    return m->yarn.factor > 0 ? m->yarn : (pt_yarn_config){.factor = 1, .amplitude = 1};
}

unsigned pt_record_features(const pt_config *config)
{
    const pt_model_config *m = &config->model;
    bool plain = pt_layers_have(m, PT_PLAIN_ATTENTION);
    bool latent = pt_layers_have(m, PT_LATENT_ATTENTION);
    bool dense = pt_layers_have(m, PT_DENSE_MLP);
    bool experts = pt_layers_have(m, PT_EXPERT_MLP);
    bool rotates = latent || (plain && m->position_embedding_type == PT_ROPE);
    return PT_HAS_PLAIN * plain + PT_HAS_LATENT * latent + PT_HAS_ATTENTION * (plain || latent) +
           PT_HAS_LATENT_NORMS * (latent && m->qk_layernorm) + PT_HAS_DENSE * dense +
           PT_HAS_EXPERTS * experts + PT_HAS_ANY_MLP * (dense || experts) +
           PT_HAS_GROUPS * (m->moe.routing.top_groups < m->moe.routing.n_groups) +
           PT_HAS_POSITION_TABLE * (m->position_embedding_type == PT_LEARNED_POSITIONS) +
           PT_HAS_ROTATION * rotates + PT_HAS_LLAMA3 * (rotates && m->rope_scaling) +
           PT_HAS_YARN * (rotates && m->yarn.factor > 0) +
           PT_HAS_LLAMA3_BANDS * (rotates && llama3_factor(m) != 1) +
           PT_HAS_YARN_BANDS * (rotates && yarn_of(m).factor != 1) +
           PT_HAS_LONGROPE * (rotates && m->longrope_short_factor) +
           PT_HAS_MAMBA * pt_layers_have(m, PT_MAMBA) +
           PT_HAS_DELTA_NET * pt_layers_have(m, PT_DELTA_NET) +
           PT_HAS_PREDICTION * (m->mtp_num_layers > 0) + PT_HAS_DEPTHS * (m->mtp_num_layers > 1) +
           PT_HAS_WINDOW * pt_window_cuts(config);
}

const char *pt_record_source(pt_arena *arena, const pt_config *config, const char *name)
{
    const pt_key *row = pt_schema_find(name);
    if (!row || row->help || !row->source)
        return name;
    char *rest = pt_arena_printf(arena, "%s", row->source);
    const char *chief = rest;
    while (rest) {
        const pt_key *source = pt_schema_find(strsep(&rest, " "));
        bool is_off = source->type == PT_FLAG && config->values[source - pt_schema].number == 0;
        if (!is_off && !(source->needs & ~pt_record_features(config)))
            return source->name;
    }
    return chief;
}

static double scale_before_yarn(const pt_model_config *model, const json_t *record)
{
    double mscale = json_number_value(json_object_get(record, "model.mscale_all_dim"));
    double factor = json_number_value(json_object_get(record, "model.rotary_scaling_factor"));
    return model->softmax_scale / pow(pt_yarn_magnitude(factor, mscale), 2);
}

/* Attention that only one of the models has is a change of tensors, whatever it does with
 * positions. Adding or removing the window, or RoPE, is the change of another row. */
static void judge_attention(pt_comparison *c, unsigned features)
{
    const pt_model_config *a = &c->before->model, *b = &c->now->model;
    bool window_moves = false, rotation_moves = false;
    for (int64_t i = 0; i < pt_min(a->num_layers, b->num_layers); i++) {
        const pt_sublayer *was = pt_layer_attention(&a->layers[i]),
                          *is = pt_layer_attention(&b->layers[i]);
        window_moves |= was && is && was->has_window != is->has_window;
        rotation_moves |= was && is && was->kind == is->kind && was->rotates != is->rotates;
    }
    if (window_moves && a->window && b->window && (features & PT_HAS_WINDOW))
        pt_changes_judge(c, WINDOWED_ROW, PT_POSITIONS_CHANGE,
                         pt_schema_find(WINDOWED_ROW)->source);
    if (rotation_moves && (features & PT_HAS_ROTATION))
        pt_changes_judge(c, UNROTATED_ROW, PT_POSITIONS_CHANGE,
                         pt_schema_find(UNROTATED_ROW)->source);
}

/* Whether two values of a field describe one model. */
static bool has_same_effect(const pt_comparison *c, const pt_key *key)
{
    const char *name = key->name;
    const pt_model_config *a = &c->before->model, *b = &c->now->model;
    if (strcmp(name, "model.rope_scaling") == 0)
        return llama3_factor(a) == llama3_factor(b);
    if (strcmp(name, "model.yarn.factor") == 0 && (a->yarn.factor == 0 || b->yarn.factor == 0))
        return yarn_of(a).factor == yarn_of(b).factor &&
               yarn_of(a).amplitude == yarn_of(b).amplitude;
    if (strcmp(name, "model.rotary_percent") == 0)
        return floor((double)a->kv_channels * a->rotary_percent) ==
               floor((double)b->kv_channels * b->rotary_percent);
    return key->type == PT_REAL &&
           pt_key_values_agree(key, json_number_value(json_object_get(c->record_before, name)),
                               json_number_value(json_object_get(c->record_now, name)));
}

/* A change is of its row's role, except for the fields where that depends on their values. */
static pt_change_kind kind_of(const pt_comparison *c, const pt_key *key, unsigned features)
{
    const pt_model_config *a = &c->before->model, *b = &c->now->model;
    if ((key->needs & ~features) || has_same_effect(c, key))
        return PT_FREE_CHANGE;
    if (strcmp(key->name, "model.moe.shared_hidden_size") == 0 &&
        (!a->moe.shared_hidden_size || !b->moe.shared_hidden_size))
        return PT_TENSORS_CHANGE;
    /* Latent attention rotates whatever this says, so only a table counts. */
    if (strcmp(key->name, "model.position_embedding_type") == 0 && !(features & PT_HAS_PLAIN) &&
        a->position_embedding_type != PT_LEARNED_POSITIONS &&
        b->position_embedding_type != PT_LEARNED_POSITIONS)
        return PT_FREE_CHANGE;
    if (strcmp(key->name, "model.softmax_scale") != 0)
        return key->role == PT_ROLE_POSITIONS ? PT_POSITIONS_CHANGE
               : key->role == PT_ROLE_TENSORS ? PT_TENSORS_CHANGE
                                              : PT_ARCHITECTURE_CHANGE;
    bool follows_yarn = (features & PT_HAS_LATENT) &&
                        pt_key_values_agree(key, scale_before_yarn(a, c->record_before),
                                            scale_before_yarn(b, c->record_now));
    return follows_yarn ? PT_POSITIONS_CHANGE : PT_ARCHITECTURE_CHANGE;
}

void pt_changes_judge_model(pt_comparison *c)
{
    /* The field that adds or removes a feature has a change of its own, so the feature's settings
     * count only if both models have it. No such field exists for groups or a window. */
    unsigned before = pt_record_features(c->before), now = pt_record_features(c->now);
    unsigned features = (before & now) | ((before | now) & (PT_HAS_GROUPS | PT_HAS_WINDOW));
    for (const pt_key *key = pt_schema; key < pt_schema + pt_schema_count; key++)
        if (key->offset != PT_NO_FIELD && pt_key_defines_model(key))
            pt_changes_judge(c, key->name, kind_of(c, key, features),
                             key->source ? key->source : "");
    judge_attention(c, features);
    /* The two kinds of attention have tensors of the same names. */
    if ((features & PT_HAS_ATTENTION) && !(features & (PT_HAS_PLAIN | PT_HAS_LATENT)))
        pt_changes_judge(c, LAYERS_MEMBER, PT_ARCHITECTURE_CHANGE, PATTERN_KEY " " LATENT_KEY);
    else
        pt_changes_judge(c, LAYERS_MEMBER, PT_TENSORS_CHANGE,
                         PATTERN_KEY " model.num_layers " FREQUENCY_KEY " " EXPERTS_KEY
                                     " " VARIANT_KEY " " DELTA_FREQUENCY_KEY);
}
