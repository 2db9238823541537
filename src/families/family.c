/* Merges a family's rows with those that it shares. */
#include "families/family.h"

#include <string.h>

/* What a model has unless its family says otherwise. */
static const pt_family_row plain_rows[] = {
    {.key = "model.multi_latent_attention", .value = "false"},
    {.key = "model.qk_layernorm", .value = "false"},
    {.key = "model.layernorm_zero_centered_gamma", .value = "false"},
    {.key = "model.qkv_bias", .value = "false"},
    {.key = "model.attention_output_bias", .value = "false"},
    {.key = "model.mlp_bias", .value = "false"},
    {.key = "model.pre_sublayer_norm", .value = "true"},
    {.key = "model.post_sublayer_norm", .value = "false"},
    {.key = "model.qk_layernorm_whole_projection", .value = "false"},
    {.key = "model.clip_qkv", .value = "0"},
    {.key = "model.attn_logit_softcapping", .value = "0"},
    {.key = "model.final_logit_softcapping", .value = "0"},
    {.key = "model.softmax_type", .value = "vanilla"},
    {.key = "model.activation_func_clamp_value", .value = "0"},
    {.key = "model.glu_linear_offset", .value = "0"},
    {.key = "model.scale_embeddings", .value = "false"},
    {.key = "model.embedding_multiplier", .value = "1"},
    {.key = "model.residual_multiplier", .value = "1"},
    {.key = "model.logits_scaling", .value = "1"},
    {.key = "model.add_router_bias", .value = "false"},
    {.key = "model.attention_output_gate", .value = "false"},
    {.key = "model.moe_latent_size", .value = "0"},
    {.key = "model.moe_shared_expert_gate", .value = "false"},
    {.field = "vocab_size", .key = "model.vocab_size"},
    {.field = "tie_word_embeddings", .key = "model.share_embeddings_and_output_weights"},
    {0},
};

const pt_family_row *pt_family_find_row(const pt_family_row *rows, const char *key)
{
    for (; key && pt_family_is_row(rows); rows++)
        if (rows->key && strcmp(rows->key, key) == 0)
            return rows;
    return NULL;
}

/* A replacement takes the place of the shared row, so later rows still find its key set. */
static const pt_family_row *merge(pt_arena *arena, const pt_family_row *shared,
                                  const pt_family_row *own)
{
    pt_family_row *rows = NULL;
    int count = 0;
    for (const pt_family_row *row = shared; pt_family_is_row(row); row++) {
        const pt_family_row *replacement = pt_family_find_row(own, row->key);
        if (!replacement || replacement->field || replacement->value)
            *PT_PUSH(arena, rows, count) = replacement ? *replacement : *row;
    }
    for (const pt_family_row *row = own; pt_family_is_row(row); row++)
        if (!pt_family_find_row(shared, row->key))
            *PT_PUSH(arena, rows, count) = *row;
    *PT_PUSH(arena, rows, count) = (pt_family_row){0};
    return rows;
}

bool pt_family_has_predictors(const pt_family *family)
{
    return pt_family_find_row(family->rows, PT_PREDICTORS_KEY) != NULL;
}

const pt_family_row *pt_family_rows(pt_arena *arena, const pt_family *family)
{
    return merge(arena, merge(arena, plain_rows, family->shared_rows), family->rows);
}

const pt_family_row *pt_family_expert_rows(pt_arena *arena, const pt_family *family)
{
    return merge(arena, family->shared_expert_rows, family->expert_rows);
}
