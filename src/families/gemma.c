#include "families/gemma.h"

#include <math.h>

#include "families/fields.h"

const char pt_gemma_defaults[] =
    "{'hidden_size': 2304, 'intermediate_size': 9216, 'num_hidden_layers': 26,"
    " 'num_attention_heads': 8, 'num_key_value_heads': 4, 'head_dim': 256,"
    " 'hidden_activation': 'gelu_pytorch_tanh', 'rms_norm_eps': 1e-6, 'pad_token_id': 0,"
    " 'eos_token_id': 1, 'tie_word_embeddings': true, 'attention_dropout': 0,"
    " 'query_pre_attn_scalar': 256, 'sliding_window': 4096}";

const pt_family_module pt_gemma_modules[] = {
    {.ours = "pre_mlp_layernorm", .theirs = {"pre_feedforward_layernorm"}, .weight = PT_VECTOR},
    {0},
};

void pt_gemma_read(pt_conversion *c)
{
    const json_t *field = pt_field_of(c->root, PT_GEMMA_SCALE_FIELD);
    double scalar = json_number_value(field);
    if (!(scalar > 0))
        pt_field_refuse(c, PT_GEMMA_SCALE_FIELD, field);
    c->set(c, "model.softmax_scale", PT_GEMMA_SCALE_FIELD, scalar > 0 ? 1 / sqrt(scalar) : NAN);
}

void pt_gemma_write(pt_conversion *c)
{
    pt_decoder_require_dividing_heads(c);
    /* The class takes only a whole number. Export refuses a scale that does not come back. */
    double scalar = round(pow(c->get(c, "model.softmax_scale"), -2));
    pt_field_set_whole(c, PT_GEMMA_SCALE_FIELD, fmin(fmax(scalar, 1), 9e15));
    /* Other runtimes take only this name for the tanh GELU of a Gemma. */
    if (c->is(c, "model.activation_func", "fast_gelu"))
        pt_field_set(c, "hidden_activation", json_string("gelu_pytorch_tanh"));
}

bool pt_gemma_has_both_norms(pt_conversion *c)
{
    return c->get(c, "model.pre_sublayer_norm") != 0 && c->get(c, "model.post_sublayer_norm") != 0;
}
