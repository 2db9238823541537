#include "families/qwen_hybrid.h"

#include <string.h>

#include "families/fields.h"

#define PERIOD_FIELD "full_attention_interval"
#define RECURRENT_LAYER "linear_attention"

const char pt_qwen_hybrid_defaults[] =
    "{'vocab_size': 248320, 'hidden_size': 2048, 'num_attention_heads': 16,"
    " 'num_key_value_heads': 2, 'head_dim': 256, 'hidden_act': 'silu', 'rms_norm_eps': 1e-6,"
    " 'tie_word_embeddings': false, 'attention_dropout': 0, 'max_position_embeddings': 32768,"
    " 'rope_theta': 10000, 'partial_rotary_factor': 0.25, 'full_attention_interval': 4,"
    " 'linear_conv_kernel_dim': 4, 'linear_key_head_dim': 128, 'linear_value_head_dim': 128,"
    " 'linear_num_key_heads': 16, 'linear_num_value_heads': 32, 'moe_intermediate_size': 512,"
    " 'shared_expert_intermediate_size': 512, 'router_aux_loss_coef': 1e-3}";

const pt_family_row pt_qwen_hybrid_rows[] = {
    {.key = "model.qk_layernorm", .value = "true"},
    {.key = "model.layernorm_zero_centered_gamma", .value = "true"},
    {.key = "model.attention_output_gate", .value = "true"},
    {.key = "model.moe_shared_expert_gate", .value = "true"},
    PT_ATTENTION_BIAS_ROWS,
    /* It is the convolution's activation too. */
    {.field = "hidden_act", .value = "silu"},
    /* Other runtimes obey this field, and transformers assumes it. */
    {.field = "attn_output_gate", .value = "true", .is_import_only = true},
    {.field = "linear_num_key_heads", .key = "model.linear_num_key_heads"},
    {.field = "linear_key_head_dim", .key = "model.linear_key_head_dim"},
    {.field = "linear_num_value_heads", .key = "model.linear_num_value_heads"},
    {.field = "linear_value_head_dim", .key = "model.linear_value_head_dim"},
    {.field = "linear_conv_kernel_dim", .key = "model.linear_conv_kernel_dim"},
    {.field = "mtp_num_hidden_layers",
     .alias = "num_nextn_predict_layers",
     .key = PT_PREDICTORS_KEY,
     .reading = PT_READ_AS_DEFAULT,
     .is_import_only = true},
    {.field = "mtp_use_dedicated_embeddings"},
    {0},
};

const pt_family_names pt_qwen_hybrid_names = {.root = "model",
                                              .layers = "layers",
                                              .modules = pt_decoder_modules,
                                              .predictors = PT_ONLY_PREDICTOR};

const pt_family_module pt_qwen3_5_modules[] = {
    {.ours = "self_attention.in_proj",
     .theirs = {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b",
                "linear_attn.in_proj_a"},
     .spans = {{.n_segments = 3}, {.n_segments = 1}, {.n_segments = 1}, {.n_segments = 1}}},
    PT_QWEN_HYBRID_MODULES,
    {0},
};

const char *const pt_qwen3_5_vision_parts[] = {"visual", NULL};

static void read_types(pt_conversion *c, const json_t *types)
{
    if ((int64_t)json_array_size(types) != c->n_layers) {
        c->refuse(c,
                  pt_arena_printf(c->arena, "layer_types lists %zu layers, but the model has %d",
                                  json_array_size(types), c->n_layers),
                  "Correct config.json.");
        return;
    }
    for (int i = 0; i < c->n_layers; i++) {
        const json_t *entry = json_array_get(types, (size_t)i);
        const char *type = pt_field_text(c->arena, entry);
        c->delta_nets[i] = strcmp(type, RECURRENT_LAYER) == 0 ? '1' : '0';
        if (c->delta_nets[i] == '0' && strcmp(type, PT_FULL_LAYER) != 0) {
            pt_field_refuse(c, "one of layer_types", entry);
            return;
        }
    }
}

/* Other runtimes take the activation of a delta net's gate from this field. */
static void require_silu_gate(pt_conversion *c)
{
    const json_t *gate = pt_field_of(c->root, "output_gate_type");
    const char *name = gate ? pt_field_text(c->arena, gate) : "silu";
    if (strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0)
        pt_field_refuse(c, "output_gate_type", gate);
}

void pt_qwen_hybrid_read(pt_conversion *c)
{
    require_silu_gate(c);
    const json_t *types = pt_field_of(c->root, "layer_types");
    if (types) {
        read_types(c, types);
        /* It says nothing of windows. */
        json_object_del(c->root, "layer_types");
        return;
    }
    pt_field_mark_period(c, PERIOD_FIELD, c->delta_nets);
    for (char *mark = c->delta_nets; *mark; mark++)
        *mark = *mark == '1' ? '0' : '1';
}

void pt_qwen_hybrid_write(pt_conversion *c)
{
    json_t *types = json_array();
    for (const char *mark = c->delta_nets; *mark; mark++)
        json_array_append_new(types, json_string(*mark == '1' ? RECURRENT_LAYER : PT_FULL_LAYER));
    pt_field_set(c, "layer_types", types);
    json_object_set(c->root, "mtp_num_hidden_layers",
                    json_object_get(c->root, "num_nextn_predict_layers"));
    if (pt_experts_exist(c))
        pt_experts_require_shared(c);
}

bool pt_qwen_hybrid_suits(pt_conversion *c)
{
    return strchr(c->delta_nets, '1') || c->get(c, "model.attention_output_gate") != 0;
}
