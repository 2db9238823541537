/* SmolLM3: Llama in which some layers, by default every fourth, leave out RoPE. */
#include <string.h>

#include "families/decoder.h"
#include "families/fields.h"

static const pt_family_row rows[] = {
    PT_ATTENTION_BIAS_ROWS,
    PT_MLP_BIAS_ROW,
    {0},
};

/* Despite its name, the list has a 1 for each layer that does rotate. It may be too long. */
static void read_list(pt_conversion *c, const json_t *list)
{
    for (int i = 0; i < c->n_layers; i++) {
        const json_t *entry = json_array_get(list, (size_t)i);
        if (!json_is_number(entry) && !json_is_boolean(entry)) {
            c->refuse(c,
                      pt_arena_printf(c->arena, "no_rope_layers has no 0 or 1 for layer %d of %d",
                                      i, c->n_layers),
                      "Correct config.json.");
            return;
        }
        c->unrotated[i] = pt_field_is_truthy(entry) ? '0' : '1';
    }
}

/* transformers' masks follow layer_types alone, and its flash attention needs the switch too. */
static void check_window(pt_conversion *c)
{
    if (pt_field_is_on(c, "use_sliding_window") || !pt_field_of(c->root, "sliding_window"))
        return;
    const json_t *types = pt_field_of(c->root, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++)
        if (strcmp(pt_field_text(c->arena, json_array_get(types, i)), PT_SLIDING_LAYER) == 0) {
            c->refuse(c,
                      "layer_types has " PT_SLIDING_LAYER " but use_sliding_window is false, so "
                      "transformers' result depends on its attention kernel",
                      "Set use_sliding_window to true in config.json, or sliding_window to null.");
            return;
        }
}

static void read_layers(pt_conversion *c)
{
    const json_t *list = pt_field_of(c->root, "no_rope_layers");
    if (list)
        read_list(c, list);
    else
        pt_field_mark_period(c, "no_rope_layer_interval", c->unrotated);
    /* Without layer_types, the layers that leave out RoPE have the window. */
    memcpy(c->windowed, c->unrotated, (size_t)c->n_layers);
    check_window(c);
}

static void write_layers(pt_conversion *c)
{
    json_t *list = json_array();
    for (const char *mark = c->unrotated; *mark; mark++)
        json_array_append_new(list, json_integer(*mark == '0'));
    pt_field_set(c, "no_rope_layers", list);
}

static bool suits(pt_conversion *c)
{
    return strchr(c->unrotated, '1') && !strchr(c->experts, '1');
}

const pt_family pt_smollm3_family = {
    .model_type = "smollm3",
    .models = "SmolLM3",
    .summary = "Llama without RoPE in some layers, or with both biases and what Mistral adds",
    .class_name = "SmolLM3ForCausalLM",
    .defaults = "{'vocab_size': 128256, 'hidden_size': 2048, 'intermediate_size': 11008,"
                " 'num_hidden_layers': 36, 'num_attention_heads': 16, 'num_key_value_heads': 4,"
                " 'max_position_embeddings': 32768, 'rope_theta': 2e6, 'no_rope_layer_interval': 4,"
                " 'tie_word_embeddings': true, 'pad_token_id': 128004, 'eos_token_id': 128001}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .has_rope = true,
    .window = {.layers = PT_LISTS_LAYERS, .switch_field = "use_sliding_window"},
    .names = &pt_decoder_names,
    .read = read_layers,
    .write = write_layers,
    .hook_fields = "no_rope_layers no_rope_layer_interval",
    .suits = suits,
};
