/* Classes the changes to a model's fields. One that no table here names is of the architecture. */
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "config/layers.h"
#include "config/pipeline.h"
#include "config/record/changes.h"
#include "config/record/format.h"
#include "config/windows.h"
#include "config/words.h"
#include "config/yarn.h"

/* They say how a model starts, trains or runs, and not what it computes from its weights. */
static const char free_fields[] =
    "model.is_hybrid_model model.init_method_std model.embedding_init_method_std"
    " model.hidden_dropout model.attention_dropout model.embedding_dropout"
    " model.calculate_per_token_loss model.has_padding_token model.padding_token model.family"
    " model.n_unused_layers model.moe.bias_update_rate model.moe.aux_coeff model.moe.seq_aux_coeff"
    " model.moe.z_coeff model.moe.capacity_factor model.moe.pads_to_capacity"
    " model.moe.keeps_heaviest model.attention_backend model.cuda_graph_impl"
    " model.cuda_graph_warmup_steps model.graphed_modules model.recompute_method"
    " model.recompute_num_layers model.recomputed_modules model.tensor_model_parallel_size"
    " model.sequence_parallel model.context_parallel_size model.expert_model_parallel_size"
    " expert_slices model.pipeline_model_parallel_size model.virtual_pipeline_model_parallel_size"
    " model.microbatch_group_size_per_vp_stage";

/* The parts that a model may have. The field that adds or removes one has a change of its own, so
 * the part's settings count only if both models have it. */
enum {
    PLAIN = 1 << 0,
    LATENT = 1 << 1,
    ATTENTION = 1 << 2,
    LATENT_NORMS = 1 << 3,
    DENSE = 1 << 4,
    EXPERTS = 1 << 5,
    ANY_MLP = 1 << 6,
    GROUPS = 1 << 7, /* But these count if either has them, as no other field adds them. */
    TABLE = 1 << 8,
    ROTATION = 1 << 9,
    LLAMA3 = 1 << 10,
    YARN = 1 << 11,
    WINDOW = 1 << 12,       /* Counts if it cuts the sequences of either. */
    LLAMA3_BANDS = 1 << 13, /* Bands matter only under a factor other than 1. */
    YARN_BANDS = 1 << 14,
};

/* A kind of scaling that is off stretches positions as one with a factor of 1 does. */
static double llama3_factor(const pt_model_config *m)
{
    return m->rope_scaling ? m->rope_scaling_factor : 1;
}

static pt_yarn_config yarn_of(const pt_model_config *m)
{
    return m->yarn.factor > 0 ? m->yarn : (pt_yarn_config){.factor = 1, .amplitude = 1};
}

static unsigned parts_of(const pt_model_config *m)
{
    bool plain = pt_layers_have(m, (pt_layer){.attention = PT_PLAIN_ATTENTION});
    bool latent = pt_layers_have(m, (pt_layer){.attention = PT_LATENT_ATTENTION});
    bool dense = pt_layers_have(m, (pt_layer){.mlp = PT_DENSE_MLP});
    bool experts = pt_layers_have(m, (pt_layer){.mlp = PT_EXPERT_MLP});
    bool rotates = latent || (plain && m->position_embedding_type == PT_ROPE);
    return PLAIN * plain + LATENT * latent + ATTENTION * (plain || latent) +
           LATENT_NORMS * (latent && m->qk_layernorm) + DENSE * dense + EXPERTS * experts +
           ANY_MLP * (dense || experts) +
           GROUPS * (m->moe.routing.top_groups < m->moe.routing.n_groups) +
           TABLE * (m->position_embedding_type == PT_LEARNED_POSITIONS) + ROTATION * rotates +
           LLAMA3 * (rotates && m->rope_scaling) + YARN * (rotates && m->yarn.factor > 0) +
           LLAMA3_BANDS * (rotates && llama3_factor(m) != 1) +
           YARN_BANDS * (rotates && yarn_of(m).factor != 1);
}

typedef struct {
    const char *name;
    pt_change_kind kind;
    unsigned needs;   /* The parts without which it is free. */
    const char *keys; /* From which it follows. */
} effect;

#define ARCHITECTURE PT_ARCHITECTURE_CHANGE
#define TENSORS PT_TENSORS_CHANGE
#define POSITIONS PT_POSITIONS_CHANGE
#define YARN_KEYS(name) "model.yarn_" name " model." name " "
#define FACTOR_KEYS YARN_KEYS("rotary_scaling_factor") "model.rope_type "
#define GROUP_KEYS "model.moe_router_num_groups model.moe_router_group_topk "
#define SCORE_KEYS "model.moe_router_score_function model.moe_router_pre_softmax "
#define SHARED_FIELD "model.moe.shared_hidden_size"
#define WINDOWED_FIELD "model.windowed_layers"

/* clang-format off */
static const effect effects[] = {
    {"model.num_layers", TENSORS, 0, ""},
    {"model.share_embeddings_and_output_weights", TENSORS, 0, ""},
    {"model.qk_layernorm", TENSORS, ATTENTION, ""},
    {"model.qkv_bias", TENSORS, PLAIN, "model.add_bias_linear model.add_qkv_bias"},
    {"model.attention_output_bias", TENSORS, ATTENTION, "model.add_bias_linear"},
    {"model.mlp_bias", TENSORS, ANY_MLP, "model.add_bias_linear"},
    {"model.moe.has_expert_bias", TENSORS, EXPERTS, "model.moe_router_enable_expert_bias"},

    {"model.rotary_base", POSITIONS, ROTATION, ""},
    {"model.rotary_percent", POSITIONS, ROTATION, ""},
    {"model.rotary_interleaved", POSITIONS, ROTATION, ""},
    {"model.seq_len_interpolation_factor", POSITIONS, ROTATION, ""},
    {"model.rope_scaling", POSITIONS, ROTATION, ""},
    {"model.rope_scaling_factor", POSITIONS, LLAMA3, ""},
    {"model.low_freq_factor", POSITIONS, LLAMA3_BANDS, ""},
    {"model.high_freq_factor", POSITIONS, LLAMA3_BANDS, ""},
    {"model.old_context_len", POSITIONS, LLAMA3_BANDS, ""},
    {"model.yarn.factor", POSITIONS, ROTATION, FACTOR_KEYS},
    {"model.yarn.beta_fast", POSITIONS, YARN_BANDS, YARN_KEYS("beta_fast")},
    {"model.yarn.beta_slow", POSITIONS, YARN_BANDS, YARN_KEYS("beta_slow")},
    {"model.yarn.original_context", POSITIONS, YARN_BANDS, YARN_KEYS("original_max_position_embeddings")},
    {"model.yarn.rounds_range", POSITIONS, YARN_BANDS, YARN_ROUNDING_KEY},
    {"model.yarn.amplitude", POSITIONS, YARN, FACTOR_KEYS YARN_KEYS("mscale") YARN_KEYS("mscale_all_dim")},
    {"model.window", POSITIONS, WINDOW, WINDOW_KEY " " WINDOW_SKIP_KEY},
    {WINDOWED_FIELD, POSITIONS, WINDOW, WINDOW_KEY " " WINDOW_SKIP_KEY " model.window"},

    {"model.vocab_size", ARCHITECTURE, 0, "tokenizer.vocab_size model.make_vocab_size_divisible_by"},
    {"model.max_position_embeddings", ARCHITECTURE, TABLE, ""},
    {"model.ffn_hidden_size", ARCHITECTURE, DENSE, ""},
    {"model.activation_func", ARCHITECTURE, ANY_MLP, "model.bias_activation_fusion"},
    {"model.gated_linear_unit", ARCHITECTURE, ANY_MLP, ""},
    {"model.num_attention_heads", ARCHITECTURE, ATTENTION, ""},
    {"model.num_query_groups", ARCHITECTURE, ATTENTION, ""},
    {"model.kv_channels", ARCHITECTURE, ATTENTION, ""},
    {"model.softmax_scale", ARCHITECTURE, ATTENTION, "model.mscale_all_dim"},
    {"model.latent.q_lora_rank", ARCHITECTURE, LATENT, "model.q_lora_rank"},
    {"model.latent.kv_lora_rank", ARCHITECTURE, LATENT, "model.kv_lora_rank"},
    {"model.latent.qk_head_dim", ARCHITECTURE, LATENT, "model.qk_head_dim"},
    {"model.latent.qk_pos_emb_head_dim", ARCHITECTURE, LATENT, "model.qk_pos_emb_head_dim"},
    {"model.latent.v_head_dim", ARCHITECTURE, LATENT, "model.v_head_dim"},
    {"model.latent.norm_epsilon", ARCHITECTURE, LATENT_NORMS, "model.layernorm_epsilon"},
    {"model.moe.n_experts", ARCHITECTURE, EXPERTS, EXPERTS_KEY},
    {"model.moe.ffn_hidden_size", ARCHITECTURE, EXPERTS, "model.moe_ffn_hidden_size model.ffn_hidden_size"},
    {SHARED_FIELD, ARCHITECTURE, EXPERTS, "model.moe_shared_expert_intermediate_size"},
    {"model.moe.routing.function", ARCHITECTURE, EXPERTS, SCORE_KEYS},
    {"model.moe.routing.top_k", ARCHITECTURE, EXPERTS, "model.moe_router_topk"},
    {"model.moe.routing.normalised", ARCHITECTURE, EXPERTS, SCORE_KEYS "model.moe_router_topk"},
    {"model.moe.routing.scale", ARCHITECTURE, EXPERTS, "model.moe_router_topk_scaling_factor"},
    {"model.moe.routing.n_groups", ARCHITECTURE, EXPERTS | GROUPS, GROUP_KEYS},
    {"model.moe.routing.top_groups", ARCHITECTURE, EXPERTS | GROUPS, GROUP_KEYS},
    {"model.moe.routing.group_best", ARCHITECTURE, EXPERTS | GROUPS, GROUP_KEYS "model.moe_router_topk"},
};
/* clang-format on */

static effect effect_of(const char *name)
{
    for (int i = 0; i < PT_LENGTH(effects); i++)
        if (strcmp(effects[i].name, name) == 0)
            return effects[i];
    return (effect){name, ARCHITECTURE, 0, ""};
}

/* People round constants such as 128^-0.5, and converters pass them through fp32. */
static bool is_close(double a, double b)
{
    return fabs(a - b) <= 1e-6 * b;
}

static double scale_before_yarn(const pt_model_config *model, const json_t *record)
{
    double mscale = json_number_value(json_object_get(record, "model.mscale_all_dim"));
    double factor = json_number_value(json_object_get(record, "model.rotary_scaling_factor"));
    return model->softmax_scale / pow(pt_yarn_magnitude(factor, mscale), 2);
}

/* Attention that only one of the models has is a change of tensors, whatever its window. */
static bool window_moves(const pt_model_config *a, const pt_model_config *b)
{
    for (int64_t i = 0; a->window && b->window && i < pt_min(a->num_layers, b->num_layers); i++)
        if (a->layers[i].attention != PT_NO_ATTENTION &&
            b->layers[i].attention != PT_NO_ATTENTION &&
            a->windowed_layers[i] != b->windowed_layers[i])
            return true;
    return false;
}

/* Whether two values of a field describe one model. */
static bool has_same_effect(const pt_comparison *c, const char *name)
{
    const pt_model_config *a = &c->before->model, *b = &c->now->model;
    if (strcmp(name, "model.rope_scaling") == 0)
        return llama3_factor(a) == llama3_factor(b);
    if (strcmp(name, "model.yarn.factor") == 0 && (a->yarn.factor == 0 || b->yarn.factor == 0))
        return yarn_of(a).factor == yarn_of(b).factor &&
               yarn_of(a).amplitude == yarn_of(b).amplitude;
    if (strcmp(name, "model.rotary_percent") == 0)
        return floor((double)a->kv_channels * a->rotary_percent) ==
               floor((double)b->kv_channels * b->rotary_percent);
    return pt_schema_find(name)->type == PT_REAL &&
           is_close(json_number_value(json_object_get(c->record_before, name)),
                    json_number_value(json_object_get(c->record_now, name)));
}

/* For the fields whose kind depends on their values. */
static pt_change_kind kind_of(const pt_comparison *c, const effect *e, unsigned parts)
{
    const pt_model_config *a = &c->before->model, *b = &c->now->model;
    if ((e->needs & ~parts) || has_same_effect(c, e->name))
        return PT_FREE_CHANGE;
    if (strcmp(e->name, SHARED_FIELD) == 0 &&
        (!a->moe.shared_hidden_size || !b->moe.shared_hidden_size))
        return TENSORS;
    if (strcmp(e->name, WINDOWED_FIELD) == 0 && !window_moves(a, b))
        return PT_FREE_CHANGE;
    /* Latent attention rotates whatever this says, so only a table counts. */
    if (strcmp(e->name, "model.position_embedding_type") == 0 && !(parts & PLAIN) &&
        a->position_embedding_type != PT_LEARNED_POSITIONS &&
        b->position_embedding_type != PT_LEARNED_POSITIONS)
        return PT_FREE_CHANGE;
    if (strcmp(e->name, "model.softmax_scale") != 0)
        return e->kind;
    bool follows_yarn = (parts & LATENT) && is_close(scale_before_yarn(a, c->record_before),
                                                     scale_before_yarn(b, c->record_now));
    return follows_yarn ? POSITIONS : ARCHITECTURE;
}

void pt_changes_judge_model(pt_comparison *c)
{
    unsigned before = parts_of(&c->before->model), now = parts_of(&c->now->model);
    unsigned parts = (before & now) | ((before | now) & GROUPS) |
                     WINDOW * (pt_window_cuts(c->before) || pt_window_cuts(c->now));
    _Static_assert(offsetof(pt_config, model) == 0, "a model's fields come first");
    for (const pt_key *key = pt_schema; key < pt_schema + pt_schema_count; key++) {
        if (key->offset == PT_NO_FIELD || key->offset >= (ptrdiff_t)sizeof(pt_model_config) ||
            pt_words_have(free_fields, key->name))
            continue;
        effect e = effect_of(key->name);
        pt_changes_judge(c, key->name, kind_of(c, &e, parts), e.keys);
    }
    /* The two kinds of attention have tensors of the same names. */
    if ((parts & ATTENTION) && !(parts & (PLAIN | LATENT)))
        pt_changes_judge(c, LAYERS_MEMBER, ARCHITECTURE, PATTERN_KEY " " LATENT_KEY);
    else
        pt_changes_judge(c, LAYERS_MEMBER, TENSORS,
                         PATTERN_KEY " model.num_layers " FREQUENCY_KEY " " EXPERTS_KEY);
}
