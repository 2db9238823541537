/* Phi-3: Llama with fused projections, and with LongRoPE on all or a part of each head. */
#include <string.h>

#include "families/decoder.h"
#include "families/fields.h"

#define CONTEXT_FIELD "original_max_position_embeddings"
#define LONG_ROPE "longrope"

static const pt_family_row rows[] = {
    {.field = "resid_pdrop", .key = "model.hidden_dropout", .reading = PT_READ_AS_DEFAULT},
    /* The class has an embd_pdrop, but does not apply it. */
    {.key = "model.embedding_dropout", .value = "0", .reading = PT_READ_AS_DEFAULT},
    {0},
};

static const pt_family_module modules[] = {
    {.ours = "self_attention.linear_qkv", .theirs = {"self_attn.qkv_proj"}},
    {.ours = "mlp.linear_fc1", .theirs = {"mlp.gate_up_proj"}},
    {0},
};

/* The class has no other scaling than LongRoPE, which early releases call su or yarn. */
static void prepare_rope(pt_conversion *c)
{
    json_t *rope = pt_field_rope(c->root);
    const char *type = pt_field_rope_type(c->arena, rope);
    if (strcmp(type, "su") == 0 || strcmp(type, "yarn") == 0)
        json_object_set_new(rope, "rope_type", json_string(LONG_ROPE));
    else if (strcmp(type, "default") != 0 && strcmp(type, LONG_ROPE) != 0)
        c->refuse(c,
                  pt_arena_printf(c->arena, "rope_type is %s, but phi3 has only " LONG_ROPE, type),
                  "Correct config.json.");
}

static void write_rope(pt_conversion *c)
{
    const json_t *rope = pt_field_rope(c->root);
    if (!rope)
        return;
    if (strcmp(pt_field_rope_type(c->arena, rope), LONG_ROPE) != 0) {
        c->blame(c, "model.position_embedding_type", ", with a scaling other than LongRoPE");
        return;
    }
    /* The class prefers this field's default to the scaling's own member. */
    json_object_set(c->root, CONTEXT_FIELD, json_object_get(rope, CONTEXT_FIELD));
    /* It also counts the factors without regard to head_dim. */
    pt_decoder_require_plain_heads(c);
}

/* An unscaled model with whole heads is a Llama. */
static bool suits(pt_conversion *c)
{
    return !strchr(c->experts, '1') && c->is(c, "model.position_embedding_type", "rope") &&
           c->get(c, "model.gated_linear_unit") != 0 &&
           (c->get(c, "model.rotary_percent") < 1 ||
            c->get(c, "model.longrope_attention_factor") > 0);
}

const pt_family pt_phi3_family = {
    .model_type = "phi3",
    .models = "Phi-3, Phi-3.5, Phi-4",
    .summary = "Llama without biases, with LongRoPE or `rotary_percent`, and optionally a window",
    .class_name = "Phi3ForCausalLM",
    .defaults = "{'vocab_size': 32064, 'hidden_size': 3072, 'intermediate_size': 8192,"
                " 'max_position_embeddings': 4096, 'original_max_position_embeddings': 4096,"
                " 'rms_norm_eps': 1e-5, 'eos_token_id': 32000, 'pad_token_id': 32000}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .rope = {.may_be_partial = true},
    .window = {.layers = PT_ALL_LAYERS_SLIDE},
    .names = &pt_decoder_names,
    .modules = modules,
    .prepare = prepare_rope,
    .write = write_rope,
    .suits = suits,
};
