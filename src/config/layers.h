/* Reads the keys that say which sublayers each layer has, and which of them rotate. */
#pragma once

#include "config/settings.h"
#include "config/sublayers.h"

#define EXPERTS_KEY "model.num_moe_experts"
#define FREQUENCY_KEY "model.moe_layer_freq"
#define LATENT_KEY "model.multi_latent_attention"
#define NO_ROPE_KEY "model.no_rope_freq"
#define VARIANT_KEY "model.experimental_attention_variant"
#define DELTA_FREQUENCY_KEY "model.linear_attention_freq"
#define PREDICTION_PATTERN_KEY "model.mtp_hybrid_override_pattern"

/* Derived rows of the schema, which hold the marks of a pt_layers_text. */
#define WINDOWED_ROW "model.windowed_layers"
#define UNROTATED_ROW "model.unrotated_layers"

/* The `actions` rule refuses a deeper model, so no more layers than these are ever listed. */
enum { PT_MAX_LAYERS = 1 << 21 };

/* Moves what follows the pattern's first / into the keys of multi-token prediction. */
void pt_layers_read_depths(pt_settings *s);

/* Finds s->layer_symbols, which kinds of sublayer the model has, and the layers without RoPE. */
void pt_layers_read(pt_settings *s);

/* Gives the model its descriptors, from settings that the rules have passed. */
void pt_layers_describe(pt_settings *s, pt_model_config *model);

/* Whether the pattern holds only the symbols of known kinds. */
bool pt_layers_know_pattern(const char *pattern);

/* How a key's single number N spells a list. */
typedef enum {
    PT_FIRST_OF_EACH_N,   /* 1 0 0 1 0 0 */
    PT_LAST_OF_EACH_N,    /* 0 0 1 0 0 1 */
    PT_ALL_BUT_LAST_OF_N, /* 1 1 0 1 1 0 */
} pt_period_meaning;

/* Reads a key in any of Megatron's forms: a number, a list, or a sum such as [0]+[1]*3. Returns a 0
 * or a 1 for each of `n_layers`. Any other form, or a list of another length, is reported with
 * `rule` and `fix`, and gives NULL. */
const char *pt_layers_read_frequency(pt_settings *s, const char *key, pt_period_meaning meaning,
                                     int n_layers, const char *rule, const char *fix);

/* The number of layers for such a list, or 0 if the pattern has another or either is in doubt. */
int pt_layers_count(pt_settings *s);
