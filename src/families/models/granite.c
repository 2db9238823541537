/* Granite: Llama with multipliers on the embeddings, the scores, the sublayers and the logits. */
#include "families/decoder.h"

static const pt_family_row rows[] = {
    PT_ATTENTION_BIAS_ROWS,
    PT_MLP_BIAS_ROW,
    {.field = "embedding_multiplier", .key = "model.embedding_multiplier"},
    {.field = "attention_multiplier", .key = "model.softmax_scale"},
    {.field = "residual_multiplier", .key = "model.residual_multiplier"},
    {.field = "logits_scaling", .key = "model.logits_scaling"},
    {0},
};

static bool suits(pt_conversion *c)
{
    return c->get(c, "model.embedding_multiplier") != 1 ||
           c->get(c, "model.residual_multiplier") != 1 || c->get(c, "model.logits_scaling") != 1;
}

const pt_family pt_granite_family = {
    .model_type = "granite",
    .models = "Granite 3",
    .summary = "Llama with `embedding_multiplier`, `residual_multiplier`, `logits_scaling` and "
               "any `softmax_scale`",
    .class_name = "GraniteForCausalLM",
    .defaults = "{'vocab_size': 32000, 'intermediate_size': 11008, 'eos_token_id': 2,"
                " 'max_position_embeddings': 2048, 'embedding_multiplier': 1,"
                " 'attention_multiplier': 1, 'residual_multiplier': 1, 'logits_scaling': 1}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .names = &pt_decoder_names,
    .suits = suits,
};
