#include "families/decoder.h"

#include <math.h>

const char pt_decoder_defaults[] =
    "{'hidden_size': 4096, 'num_hidden_layers': 32, 'num_attention_heads': 32,"
    " 'hidden_act': 'silu', 'rms_norm_eps': 1e-6, 'tie_word_embeddings': false,"
    " 'attention_dropout': 0, 'rope_theta': 10000}";

static double count_heads(pt_conversion *c)
{
    return c->get(c, "model.num_attention_heads");
}

static double head_width(pt_conversion *c)
{
    return floor(c->get(c, "model.hidden_size") / count_heads(c));
}

const pt_family_row pt_decoder_rows[] = {
    {.field = "hidden_size", .key = "model.hidden_size"},
    {.field = "num_hidden_layers", .key = "model.num_layers"},
    {.field = "num_attention_heads", .key = "model.num_attention_heads"},
    {.field = "num_key_value_heads", .key = "model.num_query_groups", .if_null = count_heads},
    {.field = "head_dim", .key = "model.kv_channels", .if_null = head_width},
    {.field = "intermediate_size", .key = "model.ffn_hidden_size"},
    {.field = "rms_norm_eps", .key = "model.layernorm_epsilon"},
    {.field = "hidden_act", .key = "model.activation_func"},
    {.key = "model.normalization", .value = "RMSNorm"},
    {.key = "model.gated_linear_unit", .value = "true"},
    {.key = "model.rotary_interleaved", .value = "false"},
    {.key = "model.hidden_dropout", .value = "0", .reading = PT_READ_AS_DEFAULT},
    {.field = "attention_dropout", .key = "model.attention_dropout", .reading = PT_READ_AS_DEFAULT},
    {.field = "pad_token_id",
     .key = "imported.pad_token_id",
     .reading = PT_READ_AS_DEFAULT,
     .is_optional = true,
     .is_import_only = true},
    {0},
};

const pt_family_module pt_decoder_modules[] = {
    {.ours = "embedding.word_embeddings", .theirs = {"embed_tokens"}},
    {.ours = "input_layernorm", .theirs = {"input_layernorm"}, .weight = PT_VECTOR},
    {.ours = "self_attention.linear_qkv",
     .theirs = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
    {.ours = "self_attention.q_layernorm", .theirs = {"self_attn.q_norm"}, .weight = PT_VECTOR},
    {.ours = "self_attention.k_layernorm", .theirs = {"self_attn.k_norm"}, .weight = PT_VECTOR},
    {.ours = "self_attention.linear_proj", .theirs = {"self_attn.o_proj"}},
    /* A family with norms on both sides of a sublayer has another name for this one. */
    {.ours = "pre_mlp_layernorm", .theirs = {"post_attention_layernorm"}, .weight = PT_VECTOR},
    {.ours = "mlp.linear_fc1", .theirs = {"mlp.gate_proj", "mlp.up_proj"}},
    {.ours = "mlp.linear_fc2", .theirs = {"mlp.down_proj"}},
    {.ours = "self_attention.post_layernorm",
     .theirs = {"post_attention_layernorm"},
     .weight = PT_VECTOR},
    {.ours = "mlp.post_layernorm", .theirs = {"post_feedforward_layernorm"}, .weight = PT_VECTOR},
    {.ours = "mlp.router", .theirs = {"mlp.gate"}},
    {.ours = "mlp.router.expert_bias",
     .theirs = {"mlp.gate.e_score_correction_bias"},
     .weight = PT_VECTOR},
    {.ours = "mlp.shared_experts.linear_fc1",
     .theirs = {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj"}},
    {.ours = "mlp.shared_experts.linear_fc2", .theirs = {"mlp.shared_experts.down_proj"}},
    {.ours = "mlp.experts.linear_fc1", .theirs = {"gate_proj", "up_proj"}},
    {.ours = "mlp.experts.linear_fc2", .theirs = {"down_proj"}},
    {.ours = "decoder.final_layernorm", .theirs = {"norm"}, .weight = PT_VECTOR},
    {.ours = "output_layer", .theirs = {"lm_head"}},
    /* A layer of multi-token prediction adds these. */
    {.ours = "enorm", .theirs = {"enorm"}, .weight = PT_VECTOR},
    {.ours = "hnorm", .theirs = {"hnorm"}, .weight = PT_VECTOR},
    {.ours = "eh_proj", .theirs = {"eh_proj"}},
    {.ours = "final_layernorm", .theirs = {"shared_head.norm"}, .weight = PT_VECTOR},
    {0},
};

const pt_family_names pt_decoder_names = {
    .root = "model", .layers = "layers", .modules = pt_decoder_modules};

bool pt_decoder_heads_divide_width(pt_conversion *c)
{
    return fmod(c->get(c, "model.hidden_size"), count_heads(c)) == 0;
}

bool pt_decoder_has_output_biases(pt_conversion *c)
{
    return c->get(c, "model.attention_output_bias") != 0 || c->get(c, "model.mlp_bias") != 0;
}

void pt_decoder_require_dividing_heads(pt_conversion *c)
{
    if (!pt_decoder_heads_divide_width(c))
        c->blame(c, "model.num_attention_heads", ", which does not divide model.hidden_size");
}

void pt_decoder_require_plain_heads(pt_conversion *c)
{
    if (c->get(c, "model.kv_channels") * count_heads(c) != c->get(c, "model.hidden_size"))
        c->blame(c, "model.kv_channels", ", and not model.hidden_size / model.num_attention_heads");
}
