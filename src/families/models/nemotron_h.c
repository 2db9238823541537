/* Nemotron-H: each layer is one of Mamba-2, attention without positions, an ungated MLP, or
 * DeepSeek-V3's experts, which may be latent. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/count.h"
#include "families/decoder.h"
#include "families/experts.h"
#include "families/fields.h"

#define PATTERN_FIELD "hybrid_override_pattern"
#define LIST_FIELD "layers_block_type"
#define SYMBOLS "M*-E"
#define LIMIT_FIELDS "time_step_limit mamba_dt_limit"

enum { GROUP_BEST = 2 };

static const pt_family_row rows[] = {
    {.field = "layer_norm_epsilon", .key = "model.layernorm_epsilon"},
    {.field = "mlp_hidden_act", .key = "model.activation_func"},
    {.key = "model.gated_linear_unit", .value = "false"},
    {.key = "model.position_embedding_type", .value = "none"},
    {.key = "model.is_hybrid_model", .value = "true", .reading = PT_READ_AS_DEFAULT},
    PT_MLP_BIAS_ROW,
    {.field = "mamba_num_heads", .key = "model.mamba_num_heads"},
    {.field = "mamba_head_dim", .key = "model.mamba_head_dim"},
    {.field = "n_groups", .alias = "mamba_n_groups", .key = "model.mamba_num_groups"},
    {.field = "ssm_state_size", .key = "model.mamba_state_dim"},
    {.field = "conv_kernel", .alias = "mamba_d_conv", .key = "model.mamba_conv_kernel_dim"},
    {.field = "moe_latent_size", .key = "model.moe_latent_size", .reading = PT_READ_NULL_AS_NONE},
    {.field = "mamba_hidden_act", .value = "silu"},
    {.field = "use_conv_bias", .alias = "mamba_conv_bias", .value = "true", .is_import_only = true},
    {.field = "use_bias"},
    /* The class has these fields, but does not apply them. */
    {.field = "attention_bias"},
    {.field = "sliding_window"},
    /* Its embedding of pad_token_id trains like any other. */
    {.key = "imported.pad_token_id"},
    PT_PREDICTORS_ROW,
    {0},
};

static const pt_family_row expert_rows[] = {
    {.field = "moe_shared_expert_intermediate_size",
     .key = "model.moe_shared_expert_intermediate_size",
     .resolved_key = "model.moe.shared_hidden_size"},
    {0},
};

static const pt_family_module modules[] = {
    {.ours = "embedding.word_embeddings", .theirs = {"embeddings"}},
    {.ours = "input_layernorm", .theirs = {"norm"}, .weight = PT_VECTOR},
    {.ours = "pre_mlp_layernorm", .theirs = {"norm"}, .weight = PT_VECTOR},
    {.ours = "mixer.in_proj", .theirs = {"mixer.in_proj"}},
    {.ours = "mixer.conv1d", .theirs = {"mixer.conv1d"}, .weight = PT_DEPTHWISE},
    {.ours = "mixer.dt_bias", .theirs = {"mixer.dt_bias"}, .weight = PT_VECTOR},
    {.ours = "mixer.A_log", .theirs = {"mixer.A_log"}, .weight = PT_VECTOR},
    {.ours = "mixer.D", .theirs = {"mixer.D"}, .weight = PT_VECTOR},
    {.ours = "mixer.norm", .theirs = {"mixer.norm"}, .weight = PT_VECTOR},
    {.ours = "mixer.out_proj", .theirs = {"mixer.out_proj"}},
    {.ours = "self_attention.linear_qkv",
     .theirs = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"}},
    {.ours = "self_attention.linear_proj", .theirs = {"mixer.o_proj"}},
    {.ours = "mlp.linear_fc1", .theirs = {"mixer.up_proj"}},
    {.ours = "mlp.linear_fc2", .theirs = {"mixer.down_proj"}},
    {.ours = "mlp.router", .theirs = {"mixer.gate"}},
    {.ours = "mlp.router.expert_bias",
     .theirs = {"mixer.gate.e_score_correction_bias"},
     .weight = PT_VECTOR},
    {.ours = "mlp.shared_experts.linear_fc1", .theirs = {"mixer.shared_experts.up_proj"}},
    {.ours = "mlp.shared_experts.linear_fc2", .theirs = {"mixer.shared_experts.down_proj"}},
    {.ours = "mlp.fc1_latent_proj", .theirs = {"mixer.fc1_latent_proj"}},
    {.ours = "mlp.fc2_latent_proj", .theirs = {"mixer.fc2_latent_proj"}},
    {.ours = "mlp.experts.linear_fc1", .theirs = {"up_proj"}},
    {.ours = "mlp.experts.linear_fc2", .theirs = {"down_proj"}},
    {.ours = "decoder.final_layernorm", .theirs = {"norm_f"}, .weight = PT_VECTOR},
    {.ours = "output_layer", .theirs = {"lm_head"}},
    {.ours = "enorm", .theirs = {"enorm"}, .weight = PT_VECTOR},
    {.ours = "hnorm", .theirs = {"hnorm"}, .weight = PT_VECTOR},
    {.ours = "eh_proj", .theirs = {"eh_proj"}},
    {.ours = "final_layernorm", .theirs = {"final_layernorm"}, .weight = PT_VECTOR},
    {0},
};

static const pt_family_names names = {.root = "backbone",
                                      .layers = "layers",
                                      .modules = modules,
                                      .class_root = "model",
                                      .experts = "mixer.experts",
                                      .predictors = PT_PREDICTOR_HALVES};

/* Returns 0 for an unknown type. */
static char symbol_of(const char *type)
{
    static const char *const types[][2] = {
        {"linear_attention", "M"}, {"mamba", "M"}, {PT_FULL_LAYER, "*"},
        {"attention", "*"},        {"mlp", "-"},   {"moe", "E"}};
    for (int i = 0; i < PT_LENGTH(types); i++)
        if (strcmp(type, types[i][0]) == 0)
            return *types[i][1];
    return 0;
}

/* Spells the layers of a list, or else of a pattern, or else returns `usual`. */
static const char *read_pattern(pt_conversion *c, const char *list_field, const char *pattern_field,
                                const char *usual)
{
    const json_t *list = pt_field_of(c->root, list_field),
                 *text = pt_field_of(c->root, pattern_field);
    if (!list && !text)
        return usual;
    const char *letters = !list && json_is_string(text) ? json_string_value(text) : "";
    size_t count = list ? json_array_size(list) : strlen(letters);
    char *pattern = PT_NEW(c->arena, char, count + 1);
    for (size_t i = 0; i < count; i++)
        pattern[i] = (char)(list ? symbol_of(pt_field_text(c->arena, json_array_get(list, i)))
                                 : toupper((unsigned char)letters[i]));
    size_t n_known = strspn(pattern, SYMBOLS);
    if (count && n_known == count)
        return pattern;
    if (list && count)
        pt_field_refuse(c, pt_arena_printf(c->arena, "one of %s", list_field),
                        json_array_get(list, n_known));
    else
        pt_field_refuse(c, list ? list_field : pattern_field, list ? list : text);
    return usual;
}

/* The class counts its layers, whatever num_hidden_layers says. */
static void spell_layers(pt_conversion *c)
{
    c->pattern = read_pattern(c, pt_field_of(c->root, "layer_types") ? "layer_types" : LIST_FIELD,
                              PATTERN_FIELD, "ME*-");
    pt_field_set_whole(c, "num_hidden_layers", (double)strlen(c->pattern));
    const char *depth = read_pattern(c, "mtp_" LIST_FIELD, "mtp_" PATTERN_FIELD, "*E");
    c->prediction_pattern = strlen(depth) == 2 ? depth : NULL;
}

/* Python writes infinity as a bare word, and transformers 5 within an object. */
static bool is_unlimited(pt_conversion *c, const json_t *limits)
{
    const json_t *low = json_array_get(limits, 0), *high = json_array_get(limits, 1);
    const char *text =
        pt_field_text(c->arena, json_is_object(high) ? json_object_get(high, "__float__") : high);
    return json_is_number(low) && json_number_value(low) <= 0 && strtod(text, NULL) >= 3e38;
}

static void read_rest(pt_conversion *c)
{
    const char *name =
        pt_field_of(c->root, "mamba_dt_limit") ? "mamba_dt_limit" : "time_step_limit";
    const json_t *limits = pt_field_of(c->root, name);
    if (limits && !is_unlimited(c, limits))
        pt_field_refuse(c, name, limits);
    if (!pt_experts_exist(c))
        return;
    pt_experts_read_groups(c, GROUP_BEST);
    /* The class gives the routed experts none of those biases. */
    if (pt_field_is_on(c, "mlp_bias"))
        c->refuse(c, "mlp_bias is true in a model with experts, which ptrain does not implement",
                  "Start from a model without it.");
}

/* Every version of the class reads a pattern, and not every one a list. */
static void write_rest(pt_conversion *c)
{
    static const char *const lists[] = {"layer_types", LIST_FIELD, ("mtp_" LIST_FIELD)};
    for (int i = 0; i < PT_LENGTH(lists); i++)
        json_object_del(c->root, lists[i]);
    pt_field_set(c, PATTERN_FIELD, json_string(c->pattern));
    if (c->pattern[strspn(c->pattern, SYMBOLS)])
        c->blame(c, "model.hybrid_layer_pattern", "");
    if (c->prediction_pattern)
        pt_field_set(c, "mtp_" PATTERN_FIELD, json_string(c->prediction_pattern));
    if (c->get(c, "model.mamba_num_heads") == 0)
        json_object_del(c->root, "mamba_num_heads");
    double context = json_number_value(pt_field_of(c->root, "max_position_embeddings"));
    pt_field_set_whole(c, "max_position_embeddings",
                       fmin(fmax(context, c->get(c, "model.max_position_embeddings")), 9e15));
    if (!pt_experts_exist(c))
        return;
    pt_experts_write_groups(c, GROUP_BEST);
    pt_experts_require_shared(c);
}

static bool suits(pt_conversion *c)
{
    return strchr(c->pattern, 'M') ||
           (pt_experts_exist(c) && c->get(c, "model.moe_latent_size") > 0);
}

static const pt_family_provider providers[] = {
    {.names = "NemotronHModelProvider* NemotronNano*Provider* Nemotron3*Provider*",
     .implied = PT_PLAIN_LAYER_KEYS
     "model.activation_func=squared_relu model.is_hybrid_model=true "
     "model.position_embedding_type=none model.share_embeddings_and_output_weights=false",
     .expected =
         "model.hybrid_layer_pattern model.ffn_hidden_size model.num_query_groups "
         "model.kv_channels model.mamba_num_heads model.mamba_head_dim model.mamba_state_dim"},
    {0},
};

const pt_family pt_nemotron_h_family = {
    .model_type = "nemotron_h",
    .models = "Nemotron-H, Nemotron Nano 2, Nemotron 3",
    .summary = "A pattern of Mamba-2, attention without positions, ungated MLPs, and DeepSeek-V3's "
               "experts with `moe_latent_size`",
    .providers = providers,
    .class_name = "NemotronHForCausalLM",
    .defaults = "{'vocab_size': 131072, 'num_key_value_heads': 8, 'head_dim': 128,"
                " 'intermediate_size': 21504, 'mlp_hidden_act': 'relu2', 'pad_token_id': 0,"
                " 'eos_token_id': 2, 'layer_norm_epsilon': 1e-5, 'ssm_state_size': 128,"
                " 'mamba_num_heads': 128, 'mamba_head_dim': 64, 'n_groups': 8, 'conv_kernel': 4,"
                " 'n_routed_experts': 8, 'moe_intermediate_size': 7688, 'num_experts_per_tok': 2,"
                " 'moe_shared_expert_intermediate_size': 7688, 'routed_scaling_factor': 1,"
                " 'n_group': 1, 'topk_group': 1, 'norm_topk_prob': true}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .shared_expert_rows = pt_sigmoid_router_rows,
    .has_pattern = true,
    .stores_tied_head = true,
    .names = &names,
    .prepare = spell_layers,
    .read = read_rest,
    .write = write_rest,
    .hook_fields =
        PATTERN_FIELD " " LIST_FIELD " mtp_" PATTERN_FIELD " mtp_" LIST_FIELD " " LIMIT_FIELDS,
    .suits = suits,
};
