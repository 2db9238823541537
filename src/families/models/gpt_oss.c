/* gpt-oss: attention sinks, a window in even layers, and clamped experts with biases everywhere. */
#include "families/decoder.h"
#include "families/experts.h"
#include "families/fields.h"

#define CLAMP_KEY "model.activation_func_clamp_value"

static const pt_family_row rows[] = {
    PT_ATTENTION_BIAS_ROWS,
    {.key = "model.softmax_type", .value = "learnable"},
    {.key = "model.mlp_bias", .value = "true"},
    {.key = "model.add_router_bias", .value = "true"},
    /* Its experts have this activation, whatever hidden_act says. */
    {.key = "model.activation_func", .value = "quick_gelu"},
    {.field = "swiglu_alpha", .value = "1.702", .is_import_only = true},
    {.field = "swiglu_limit", .key = CLAMP_KEY},
    {.key = "model.glu_linear_offset", .value = "1"},
    {0},
};

static const pt_family_row expert_rows[] = {
    {.field = "num_local_experts", .alias = "num_experts", .key = "model.num_moe_experts"},
    {.field = "intermediate_size",
     .key = "model.moe_ffn_hidden_size",
     .resolved_key = "model.moe.ffn_hidden_size"},
    {.key = "model.moe_router_pre_softmax", .value = "false"},
    {0},
};

static const pt_family_module modules[] = {
    {.ours = "self_attention.core_attention.softmax_offset",
     .theirs = {"self_attn.sinks"},
     .weight = PT_VECTOR},
    {.ours = "mlp.router", .theirs = {"mlp.router"}},
    {.ours = "mlp.experts.linear_fc1",
     .theirs = {"gate_up_proj"},
     .weight = PT_INPUT_MAJOR,
     .is_stacked = true,
     .alternates = true},
    {.ours = "mlp.experts.linear_fc2",
     .theirs = {"down_proj"},
     .weight = PT_INPUT_MAJOR,
     .is_stacked = true},
    {0},
};

static void prepare(pt_conversion *c)
{
    /* The releases' coefficient of 0.9 would swamp the language model's loss, and transformers
     * applies it only if this field asks. */
    if (!pt_field_is_on(c, "output_router_logits"))
        pt_field_set_whole(c, "router_aux_loss_coef", 0);
    /* The class has YaRN unless a field names another kind of RoPE. */
    if (!pt_field_of(c->root, "rope_parameters"))
        pt_field_set(c, "rope_parameters",
                     json_pack("{ss si sb si}", "rope_type", "yarn", "factor", 32, "truncate",
                               false, "original_max_position_embeddings", 4096));
}

/* Our 0 is no clamp, and theirs would clamp to 0. */
static void check_clamp(pt_conversion *c)
{
    if (c->get(c, CLAMP_KEY) == 0)
        pt_field_refuse(c, "swiglu_limit", pt_field_of(c->root, "swiglu_limit"));
}

static void write_rest(pt_conversion *c)
{
    if (c->get(c, CLAMP_KEY) == 0)
        c->blame(c, CLAMP_KEY, "");
    if (!pt_field_of(c->root, "rope_scaling"))
        pt_field_set(c, "rope_scaling", json_pack("{ss}", "rope_type", "default"));
}

static bool suits(pt_conversion *c)
{
    return pt_experts_exist(c) && !c->is(c, "model.softmax_type", "vanilla");
}

static const pt_family_provider providers[] = {
    {.names = "GPTOSSProvider*",
     .implied = PT_DECODER_KEYS
     "model.add_bias_linear=true model.softmax_type=learnable "
     "model.activation_func=quick_gelu model.activation_func_clamp_value=7 "
     "model.glu_linear_offset=1 model.share_embeddings_and_output_weights=false "
     "model.kv_channels=64 model.window_size=127,0 model.window_attn_skip_freq=2 "
     "model.position_embedding_type=yarn model.rotary_base=150000 "
     "model.yarn_rotary_scaling_factor=32 "
     "model.yarn_correction_range_round_to_int=false model.moe_router_topk=4 "
     "model.moe_router_load_balancing_type=none",
     .expected = "model.moe_ffn_hidden_size model.num_query_groups model.num_moe_experts"},
    {0},
};

const pt_family pt_gpt_oss_family = {
    .model_type = "gpt_oss",
    .models = "gpt-oss",
    .summary = "Attention sinks, a window in some layers, and experts with biases and a clamped "
               "`quick_gelu`",
    .providers = providers,
    .class_name = "GptOssForCausalLM",
    .defaults = "{'vocab_size': 201088, 'hidden_size': 2880, 'intermediate_size': 2880,"
                " 'num_hidden_layers': 36, 'num_attention_heads': 64, 'num_key_value_heads': 8,"
                " 'head_dim': 64, 'sliding_window': 128, 'max_position_embeddings': 131072,"
                " 'rms_norm_eps': 1e-5, 'rope_theta': 150000, 'attention_bias': true,"
                " 'num_local_experts': 128, 'num_experts_per_tok': 4, 'swiglu_limit': 7,"
                " 'router_aux_loss_coef': 1e-3}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .shared_expert_rows = pt_softmax_router_rows,
    .has_rope = true,
    .window = {.layers = PT_LISTS_LAYERS, .period = 2},
    .names = &pt_decoder_names,
    .modules = modules,
    .prepare = prepare,
    .read = check_clamp,
    .write = write_rest,
    .suits = suits,
};
