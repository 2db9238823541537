#include "config/layers.h"

#include <math.h>
#include <string.h>

#include "config/import/importer.h"
#include "config/pipeline.h"
#include "config/resolve/formulas.h"

static bool pattern_has(pt_settings *s, pt_sublayer_kind kind)
{
    return strchr(pt_settings_read(s, PATTERN_KEY)->text, pt_sublayer_kinds[kind].symbol);
}

static void read_pattern(pt_settings *s, const char *pattern)
{
    char *symbols = PT_NEW(s->arena, char, 2 * strlen(pattern) + 1), *end = symbols;
    for (const char *at = pattern; *at; at++) {
        if (at > pattern)
            *end++ = ' ';
        *end++ = *at;
    }
    s->layer_symbols = symbols;
    DERIVE("sublayers", GET("model.num_layers"));
    for (pt_sublayer_kind kind = 0; kind < PT_SUBLAYER_KINDS; kind++)
        DERIVE(pt_sublayer_kinds[kind].present, pattern_has(s, kind));
    /* What holds for plain attention's heads holds for latent attention's too. */
    DERIVE("has_attention", ON("has_attention") || ON("has_latents"));
}

void pt_layers_read_depths(pt_settings *s)
{
    pt_value *pattern = pt_settings_at(s, PATTERN_KEY);
    if (!pattern->text || !strchr(pattern->text, '/'))
        return;
    char *rest = FORMAT("%s", pattern->text);
    pattern->text = strsep(&rest, "/");
    pt_value *depth = pt_settings_at(s, PREDICTION_PATTERN_KEY);
    bool agree = *pattern->text;
    int n_depths = 0;
    for (; rest; n_depths++) {
        const char *symbols = strsep(&rest, "/");
        depth->text = depth->set ? depth->text : symbols;
        depth->set = true;
        agree &= *symbols && strcmp(symbols, depth->text) == 0;
    }
    const char *count = "model.mtp_num_layers";
    if (agree && n_depths <= PT_MOST_DEPTHS && (!WRITTEN(count) || GET(count) == n_depths)) {
        DERIVE(count, n_depths);
        return;
    }
    pattern->in_doubt = depth->in_doubt = true;
    pt_settings_report(
        s, "pattern", PATTERN_KEY " " PREDICTION_PATTERN_KEY " model.mtp_num_layers", NULL,
        FORMAT("the pattern %s is not some layers and then up to %d equal depths of multi-token "
               "prediction, or other keys contradict those",
               pattern->written->text, PT_MOST_DEPTHS),
        "Write the same symbols after each /, as in M*M*/*E/*E, and remove model.mtp_num_layers "
        "and " PREDICTION_PATTERN_KEY ".");
}

bool pt_layers_know_pattern(const char *pattern)
{
    while (pt_sublayer_kind_of(*pattern) < PT_SUBLAYER_KINDS)
        pattern++;
    return !*pattern;
}

/* Returns a 1 for each layer with experts and else a 0; or NULL if the model is dense or in doubt.
 */
static const char *expert_layers(pt_settings *s, int n_layers)
{
    static const char fix[] = "Write N for experts in every Nth layer from the first, or a 0 or a "
                              "1 for each layer, as in [0, 1, 1] or \"[0]*1+[1]*2\".";
    s->read_doubt = false;
    if (!ON(EXPERTS_KEY) || !ON("model.num_layers") || !IS_SET(FREQUENCY_KEY) || s->read_doubt)
        return NULL;
    if (s->imported_experts && !WRITTEN(FREQUENCY_KEY))
        return s->imported_experts;
    const char *written =
        pt_layers_read_frequency(s, FREQUENCY_KEY, PT_FIRST_OF_EACH_N, n_layers, "moe-layers", fix);
    if (written && s->imported_experts && strcmp(written, s->imported_experts) != 0)
        pt_import_refuse_key(s, FREQUENCY_KEY,
                             FREQUENCY_KEY
                             " puts experts in other layers than the imported model's");
    return written;
}

/* Returns a 1 for each layer with a gated delta net and else a 0; or NULL if none has one. */
static const char *delta_net_layers(pt_settings *s, int n_layers)
{
    static const char fix[] = "Write N for attention in every Nth layer, or a 1 for each delta net "
                              "and a 0 for each other layer, as in [1, 1, 1, 0].";
    const char *imported = s->imported_delta_nets, *written = NULL;
    imported = imported && strchr(imported, '1') ? imported : NULL;
    s->read_doubt = false;
    if (!(ON(VARIANT_KEY) || imported) || !ON("model.num_layers") || s->read_doubt)
        return imported;
    if (!imported && !pt_settings_may_be_set(s, DELTA_FREQUENCY_KEY)) {
        pt_settings_at(s, DELTA_FREQUENCY_KEY)->in_doubt = true;
        pt_settings_report(s, "missing-key", VARIANT_KEY " " DELTA_FREQUENCY_KEY, NULL,
                           VARIANT_KEY " asks for delta nets, but " DELTA_FREQUENCY_KEY
                                       " does not say in which layers",
                           fix);
    }
    if (!(imported ? WRITTEN(DELTA_FREQUENCY_KEY) : IS_SET(DELTA_FREQUENCY_KEY)) || s->read_doubt)
        return imported;
    written = pt_layers_read_frequency(s, DELTA_FREQUENCY_KEY, PT_ALL_BUT_LAST_OF_N, n_layers,
                                       "delta-layers", fix);
    if (written && IS_SET("model.family") &&
        (imported ? strcmp(written, imported) != 0 : strchr(written, '1') != NULL))
        pt_import_refuse_key(s, DELTA_FREQUENCY_KEY,
                             DELTA_FREQUENCY_KEY
                             " puts delta nets in other layers than the imported model's");
    return written;
}

/* Whether `list` holds the symbol. It reads the keys that `list` came from, to share their doubt.
 */
static bool lists(pt_settings *s, const char *list, char symbol)
{
    bool listed = !IS_SET(PATTERN_KEY) && ON(EXPERTS_KEY) && ON("model.num_layers") &&
                  IS_SET(FREQUENCY_KEY) && list;
    return strchr(listed ? list : "0", symbol);
}

static void read_pairs(pt_settings *s)
{
    int n_layers = (int)fmin(GET("model.num_layers"), PT_MAX_LAYERS);
    const char *experts = expert_layers(s, n_layers);
    const char *nets = delta_net_layers(s, n_layers);
    char attention =
        pt_sublayer_kinds[ON(LATENT_KEY) ? PT_LATENT_ATTENTION : PT_PLAIN_ATTENTION].symbol;
    char *symbols = PT_NEW(s->arena, char, 3 * n_layers + 1), *end = symbols;
    for (int i = 0; i < n_layers; i++) {
        if (i > 0)
            *end++ = ' ';
        *end++ = nets && nets[i] == '1' ? pt_sublayer_kinds[PT_DELTA_NET].symbol : attention;
        *end++ =
            pt_sublayer_kinds[experts && experts[i] == '1' ? PT_EXPERT_MLP : PT_DENSE_MLP].symbol;
    }
    s->layer_symbols = symbols;
    DERIVE("sublayers", 2 * GET("model.num_layers"));
    DERIVE("has_attention", !IS_SET(PATTERN_KEY) && (!nets || strchr(nets, '0')));
    DERIVE("has_latents", ON("has_attention") && ON(LATENT_KEY));
    DERIVE("has_mamba", false);
    /* The list's keys are read only to share their doubt. */
    DERIVE("has_delta_nets",
           !IS_SET(PATTERN_KEY) &&
               ((ON(VARIANT_KEY) && IS_SET(DELTA_FREQUENCY_KEY)) || s->imported_delta_nets) &&
               nets && strchr(nets, '1'));
    DERIVE("has_mlp", lists(s, experts, '0'));
    DERIVE("has_experts", lists(s, experts, '1'));
}

int pt_layers_count(pt_settings *s)
{
    s->read_doubt = false;
    const char *pattern = pt_settings_read(s, PATTERN_KEY)->text;
    double count = fmin(GET("model.num_layers"), PT_MAX_LAYERS);
    return s->read_doubt || (pattern && (double)strlen(pattern) != count) ? 0 : (int)count;
}

/* Returns a 1 for each layer that leaves out RoPE and else a 0; or NULL if none does. */
static const char *unrotated_layers(pt_settings *s)
{
    static const char fix[] = "Write N for no RoPE in every Nth layer, or a 1 for each layer "
                              "without it and a 0 for each other, as in [0, 0, 1].";
    int n_layers = pt_layers_count(s);
    const char *imported = s->imported_unrotated, *written = NULL;
    imported = imported && strchr(imported, '1') ? imported : NULL;
    if (!n_layers || !WRITTEN(NO_ROPE_KEY) || s->read_doubt)
        return imported;
    /* As in Megatron, 0 turns the key off. */
    if (pt_settings_turned_on(s, NO_ROPE_KEY)) {
        written = pt_layers_read_frequency(s, NO_ROPE_KEY, PT_LAST_OF_EACH_N, n_layers,
                                           "rope-layers", fix);
        if (!written)
            return NULL;
        written = strchr(written, '1') ? written : NULL;
    }
    if (IS_SET("model.family") && strcmp(written ? written : "", imported ? imported : "") != 0)
        pt_import_refuse_key(s, NO_ROPE_KEY,
                             NO_ROPE_KEY
                             " leaves RoPE out of other layers than the imported model does");
    return written;
}

void pt_layers_read(pt_settings *s)
{
    const char *pattern = pt_settings_at(s, PATTERN_KEY)->text;
    if (pattern)
        read_pattern(s, pattern);
    else
        read_pairs(s);
    const char *unrotated = unrotated_layers(s);
    *pt_settings_at(s, UNROTATED_ROW) = (pt_value){.set = unrotated != NULL, .text = unrotated};
}

void pt_layers_describe(pt_settings *s, pt_model_config *model)
{
    pt_layers_from_text(model, s->arena,
                        (pt_layers_text){.symbols = s->layer_symbols,
                                         .windowed = pt_settings_at(s, WINDOWED_ROW)->text,
                                         .unrotated = pt_settings_at(s, UNROTATED_ROW)->text});
}
