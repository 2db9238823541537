/* GPT-2: LayerNorm, learned positions, an MLP without a gate, and biases everywhere. */
#include "families/decoder.h"
#include "families/fields.h"

static double four_times_hidden(pt_conversion *c)
{
    return 4 * c->get(c, "model.hidden_size");
}

static const pt_family_row rows[] = {
    {.field = "n_embd", .alias = "hidden_size", .key = "model.hidden_size"},
    {.field = "n_layer", .alias = "num_hidden_layers", .key = "model.num_layers"},
    {.field = "n_head", .alias = "num_attention_heads", .key = "model.num_attention_heads"},
    {.field = "n_positions",
     .alias = "max_position_embeddings",
     .key = "model.max_position_embeddings"},
    {.field = "n_inner", .key = "model.ffn_hidden_size", .if_null = four_times_hidden},
    {.field = "layer_norm_epsilon", .key = "model.layernorm_epsilon"},
    {.field = "activation_function", .key = "model.activation_func"},
    {.key = "model.normalization", .value = "LayerNorm"},
    {.key = "model.gated_linear_unit", .value = "false"},
    {.key = "model.position_embedding_type", .value = "learned_absolute"},
    {.key = "model.qkv_bias", .value = "true"},
    {.key = "model.attention_output_bias", .value = "true"},
    {.key = "model.mlp_bias", .value = "true"},
    {.field = "resid_pdrop", .key = "model.hidden_dropout", .reading = PT_READ_AS_DEFAULT},
    {.field = "attn_pdrop", .key = "model.attention_dropout", .reading = PT_READ_AS_DEFAULT},
    {.field = "embd_pdrop", .key = "model.embedding_dropout", .reading = PT_READ_AS_DEFAULT},
    {.field = "scale_attn_by_inverse_layer_idx"},
    {0},
};

/* Its linear layers are Conv1D modules, which store inputs by outputs. */
static const pt_family_module modules[] = {
    {.ours = "embedding.word_embeddings", .theirs = {"wte"}},
    {.ours = "embedding.position_embeddings", .theirs = {"wpe"}},
    {.ours = "input_layernorm", .theirs = {"ln_1"}, .weight = PT_VECTOR},
    {.ours = "self_attention.linear_qkv", .theirs = {"attn.c_attn"}, .weight = PT_INPUT_MAJOR},
    {.ours = "self_attention.linear_proj", .theirs = {"attn.c_proj"}, .weight = PT_INPUT_MAJOR},
    {.ours = "pre_mlp_layernorm", .theirs = {"ln_2"}, .weight = PT_VECTOR},
    {.ours = "mlp.linear_fc1", .theirs = {"mlp.c_fc"}, .weight = PT_INPUT_MAJOR},
    {.ours = "mlp.linear_fc2", .theirs = {"mlp.c_proj"}, .weight = PT_INPUT_MAJOR},
    {.ours = "decoder.final_layernorm", .theirs = {"ln_f"}, .weight = PT_VECTOR},
    {.ours = "output_layer", .theirs = {"lm_head"}},
    {0},
};

static const pt_family_names names = {.root = "transformer", .layers = "h", .modules = modules};

static void read_heads(pt_conversion *c)
{
    double heads = c->get(c, "model.num_attention_heads");
    c->set(c, "model.num_query_groups", "the number of heads", heads);
    c->set(c, "model.kv_channels", "n_embd / n_head", c->get(c, "model.hidden_size") / heads);
    if (!pt_field_is_on(c, "scale_attn_weights"))
        c->set(c, "model.softmax_scale", "scale_attn_weights", 1);
}

static void write_heads(pt_conversion *c)
{
    pt_decoder_require_dividing_heads(c);
    pt_field_set(c, "scale_attn_weights", json_boolean(c->get(c, "model.softmax_scale") != 1));
}

/* Two of its three marks are enough, so that a refusal names the third. */
static bool suits(pt_conversion *c)
{
    int n_marks = c->is(c, "model.normalization", "LayerNorm") +
                  (c->get(c, "model.gated_linear_unit") == 0) +
                  !c->is(c, "model.position_embedding_type", "rope");
    return n_marks >= 2;
}

const pt_family pt_gpt2_family = {
    .model_type = "gpt2",
    .models = "GPT-2",
    .summary = "LayerNorm, an ungated MLP, multi-head attention, and learned positions or none",
    .class_name = "GPT2LMHeadModel",
    .defaults = "{'vocab_size': 50257, 'n_positions': 1024, 'n_embd': 768, 'n_layer': 12,"
                " 'n_head': 12, 'activation_function': 'gelu_new', 'resid_pdrop': 0.1,"
                " 'embd_pdrop': 0.1, 'attn_pdrop': 0.1, 'layer_norm_epsilon': 1e-5,"
                " 'scale_attn_weights': true, 'eos_token_id': 50256, 'tie_word_embeddings': true}",
    .rows = rows,
    .names = &names,
    .read = read_heads,
    .write = write_heads,
    .hook_fields = "scale_attn_weights",
    .suits = suits,
};
