/* Gemma 3: Gemma 2 with norms on queries and keys, whose windowed layers have their own RoPE. */
#include "families/fields.h"
#include "families/gemma.h"

#define PERIOD_FIELD "sliding_window_pattern"

static const pt_family_row rows[] = {
    PT_GEMMA_ROWS,
    {.key = "model.qk_layernorm", .value = "true"},
    /* The class has this field, but does not apply it. */
    {.field = "attn_logit_softcapping"},
    {0},
};

static void read_rest(pt_conversion *c)
{
    pt_gemma_read(c);
    if (!pt_field_of(c->root, PERIOD_FIELD) || pt_field_of(c->root, "layer_types"))
        return;
    pt_field_mark_period(c, PERIOD_FIELD, c->windowed);
    for (char *mark = c->windowed; *mark; mark++)
        *mark = *mark == '1' ? '0' : '1';
}

static bool suits(pt_conversion *c)
{
    return pt_gemma_has_both_norms(c) && c->get(c, "model.qk_layernorm") != 0;
}

static const char *const vision_parts[] = {"vision_tower", "multi_modal_projector", NULL};

#define PROVIDER_KEYS                                                                              \
    PT_GEMMA_KEYS "model.qk_layernorm=true model.rotary_base=1e6 model.window_rotary_base=1e4 "    \
                  "model.window_size=511,0 model.window_attn_skip_freq=6 "                         \
                  "model.query_pre_attn_scalar=256 "
#define SIZE_KEYS                                                                                  \
    "model.ffn_hidden_size model.num_query_groups model.kv_channels model.window_size "            \
    "model.rope_scaling_factor"

static const pt_family_provider providers[] = {
    {.names = "Gemma3ModelProvider", .implied = PROVIDER_KEYS, .layer_spec = "gemma3_layer_spec"},
    {.names = "Gemma3ModelProvider27B",
     .implied = PROVIDER_KEYS "model.query_pre_attn_scalar=168",
     .expected = SIZE_KEYS},
    {.names = "Gemma3ModelProvider*B", .implied = PROVIDER_KEYS, .expected = SIZE_KEYS},
    {0},
};

const pt_family pt_gemma3_text_family = {
    .model_type = "gemma3_text",
    .models = "Gemma 3",
    .summary = "Gemma 2 with `qk_layernorm` and `window_rotary_base`, and no cap on attention "
               "scores",
    .providers = providers,
    .class_name = "Gemma3ForCausalLM",
    .defaults = "{'vocab_size': 262208, 'max_position_embeddings': 131072, 'rope_theta': 1e6,"
                " 'rope_local_base_freq': 10000}",
    .shared_defaults = pt_gemma_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .rope = {.window_base_field = "rope_local_base_freq"},
    .window = {.layers = PT_LISTS_LAYERS, .period = 6},
    .wrapper = {.model_type = "gemma3",
                .root = "model.language_model",
                .other_parts = vision_parts},
    .names = &pt_decoder_names,
    .modules = pt_gemma_modules,
    .read = read_rest,
    .write = pt_gemma_write,
    .hook_fields = PT_GEMMA_SCALE_FIELD " " PERIOD_FIELD " rope_local_base_freq",
    .suits = suits,
};
