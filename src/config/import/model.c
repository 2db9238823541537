/* Walks a family's descriptor, and sets the keys of the model that config.json describes. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "config/import/importer.h"
#include "config/layers.h"
#include "config/pipeline.h"
#include "config/yarn.h"
#include "families/activations.h"

#define MLP_WIDTH_KEY "model.ffn_hidden_size"
#define GROUPS_KEY "model.moe_router_num_groups"
#define TOP_GROUPS_KEY "model.moe_router_group_topk"

static double get_key(pt_conversion *c, const char *key)
{
    const pt_value *value = pt_settings_at(((pt_importer *)c)->settings, key);
    return value->in_doubt ? NAN : value->number;
}

/* A NaN was computed from a value that has been refused, so it needs no finding of its own. */
static void set_key(pt_conversion *c, const char *key, const char *source, double number)
{
    pt_importer *im = (pt_importer *)c;
    if (isnan(number))
        pt_settings_at(im->settings, key)->in_doubt = true;
    else
        pt_import_number(im, key, source, number);
}

static void refuse(pt_conversion *c, const char *message, const char *fix)
{
    pt_import_refuse((pt_importer *)c, message, fix);
}

static void add_defaults(pt_conversion *c, const char *defaults)
{
    char *text = pt_arena_printf(c->arena, "%s", defaults ? defaults : "{}");
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *fields = json_loads(text, 0, NULL);
    assert(fields);
    json_object_update_missing(c->root, fields);
    json_decref(fields);
}

/* The defaults hold the usual name, so a file that has the alias chose it. */
static const char *name_of(const pt_conversion *c, const pt_family_row *row)
{
    if (row->alias && pt_field_of(c->root, row->alias))
        return row->alias;
    return row->field ? row->field : "model_type";
}

static const json_t *field_of(const pt_conversion *c, const pt_family_row *row)
{
    return row && row->field ? pt_field_of(c->root, name_of(c, row)) : NULL;
}

/* Returns whether the row's key is still to be set, after allowing for what Megatron means by it.
 */
static bool admit_written_key(pt_importer *im, const char *key)
{
    pt_settings *s = im->settings;
    pt_value *value = pt_settings_at(s, key);
    /* Megatron writes false for latent attention, whose pairs are neighbours all the same. */
    if (strcmp(key, "model.rotary_interleaved") == 0 && ON(LATENT_KEY) && value->number == 0)
        value->written = NULL;
    /* Megatron's hidden_dropout covers the embeddings too. */
    return strcmp(key, "model.embedding_dropout") != 0 || !WRITTEN("model.hidden_dropout");
}

static void import_row(pt_importer *im, const pt_family_row *row)
{
    pt_conversion *c = &im->conversion;
    const char *name = name_of(c, row);
    const json_t *field = field_of(c, row);
    const char *text = row->field ? pt_field_text(c->arena, field) : row->value;
    if (!row->key) {
        if (row->value ? field && strcmp(text, row->value) != 0 : pt_field_is_truthy(field))
            pt_field_refuse(c, name, field);
        return;
    }
    bool is_null = row->field && !field;
    if ((is_null && row->is_optional) || !admit_written_key(im, row->key))
        return;
    if (strcmp(row->key, PT_ACTIVATION_KEY) == 0 && row->field)
        text = pt_activation_ours(text);

    /* transformers would take such a 0 for the limit itself. */
    bool is_ambiguous = row->reading == PT_READ_NULL_AS_NONE && field && !pt_field_is_truthy(field);
    if (!text || is_ambiguous) {
        pt_field_refuse(c, name, field);
        set_key(c, row->key, name, NAN);
        return;
    }
    if (is_null && row->if_null)
        set_key(c, row->key, name, row->if_null(c));
    else if (row->reading == PT_READ_AS_TRUTH)
        pt_import_flag(im, row->key, name, pt_field_is_truthy(field));
    else if (row->reading == PT_READ_AS_DEFAULT)
        pt_import_suggest(im, row->key, name, is_null ? "0" : text);
    else
        pt_import_fix(im, row->key, name, is_null && pt_family_null_is_0(row) ? "0" : text);
}

/* Choosing from all of any number of groups is the same as having no groups. */
static void excuse_open_groups(pt_importer *im, const pt_family_row *rows)
{
    pt_settings *s = im->settings;
    const json_t *all = field_of(&im->conversion, pt_family_find_row(rows, GROUPS_KEY));
    const json_t *top = field_of(&im->conversion, pt_family_find_row(rows, TOP_GROUPS_KEY));
    if ((!top || json_equal(top, all)) &&
        (!ON(TOP_GROUPS_KEY) || GET(TOP_GROUPS_KEY) == GET(GROUPS_KEY)))
        pt_import_excuse(im, GROUPS_KEY " " TOP_GROUPS_KEY);
}

static void import_experts(pt_importer *im, const pt_family_row *rows)
{
    if (pt_family_is_row(rows))
        excuse_open_groups(im, rows);
    else
        pt_import_fix(im, EXPERTS_KEY, "model_type", "0");
    for (; pt_family_is_row(rows); rows++)
        import_row(im, rows);
}

/* Returns a '0' for each layer before `first`, and a '1' for each from there on. */
static char *marks_from(const pt_conversion *c, double first)
{
    char *marks = PT_NEW(c->arena, char, c->n_layers + 1);
    for (int i = 0; i < c->n_layers; i++)
        marks[i] = i >= first ? '1' : '0';
    return marks;
}

static void start_layers(pt_importer *im, bool has_experts)
{
    pt_settings *s = im->settings;
    pt_conversion *c = &im->conversion;
    const pt_family_window *window = &c->family->window;
    double first_windowed = window->layers == PT_NEVER_SLIDES ? INFINITY : 0;
    if (window->first_layer_field)
        first_windowed = json_number_value(pt_field_of(c->root, window->first_layer_field));
    c->n_layers = (int)fmin(GET("model.num_layers"), PT_MAX_LAYERS);
    c->experts = marks_from(c, has_experts ? 0 : INFINITY);
    c->windowed = marks_from(c, first_windowed);
    for (int i = window->period; window->period && i <= c->n_layers; i += window->period)
        c->windowed[i - 1] = '0';
    c->unrotated = marks_from(c, INFINITY);
    s->imported_delta_nets = c->delta_nets = marks_from(c, INFINITY);
    s->imported_unrotated = c->unrotated;
    s->imported_experts = has_experts ? c->experts : NULL;
}

/* A written pattern may repeat the model's, with bars between the chunks of a pipeline. */
static void import_pattern(pt_importer *im)
{
    pt_settings *s = im->settings;
    const pt_conversion *c = &im->conversion;
    pt_value *pattern = pt_settings_at(s, PATTERN_KEY),
             *depth = pt_settings_at(s, PREDICTION_PATTERN_KEY);
    *pt_settings_at(s, "has_imported_pattern") = (pt_value){.set = true, .number = true};
    if (!depth->set && c->prediction_pattern)
        *depth = (pt_value){.set = true, .text = c->prediction_pattern};
    if (!pattern->set) {
        *pattern = (pt_value){.set = true, .text = c->pattern};
        return;
    }
    char *plain = FORMAT("%s", pattern->text), *end = plain;
    for (char *rest = FORMAT("%s", pattern->text); rest;)
        end = stpcpy(end, strsep(&rest, "|"));
    if (strcmp(plain, c->pattern) != 0)
        pt_import_refuse_key(s, PATTERN_KEY,
                             FORMAT(PATTERN_KEY " is %s, but %s makes it %s", pattern->text,
                                    im->place.file, c->pattern));
}

/* Where every layer has experts, and their width has its own key, this one describes nothing. */
static void import_mlp_width(pt_importer *im, const pt_family_row *row)
{
    pt_settings *s = im->settings;
    bool has_mlp = strchr(im->conversion.experts, '0') || !ON(EXPERTS_KEY);
    if (!has_mlp && WRITTEN("model.moe_ffn_hidden_size"))
        pt_import_excuse(im, MLP_WIDTH_KEY);
    import_row(im, row);
}

/* Gives Megatron's two keys the values that follow from the three biases. */
static void import_bias_keys(pt_importer *im)
{
    pt_settings *s = im->settings;
    bool qkv = ON("model.qkv_bias"), output = ON("model.attention_output_bias");
    bool mlp = ON("model.mlp_bias");
    /* Where attention and the MLP differ, no value of add_bias_linear describes the model. */
    bool written_on = pt_settings_turned_on(s, "model.add_bias_linear");
    pt_import_flag(im, "model.add_bias_linear", "its biases",
                   written_on ? output && mlp : output || mlp);
    if (!(qkv && output))
        pt_import_flag(im, "model.add_qkv_bias", "its biases", qkv);
}

static void import_softmax_scale(pt_importer *im)
{
    pt_settings *s = im->settings;
    const char *key = "model.softmax_scale";
    if (im->is_fixed[pt_schema_find(key) - pt_schema])
        return;
    s->read_doubt = false;
    double scale;
    if (ON(LATENT_KEY)) {
        double factor = GET("model.rope_type") * GET("model.rotary_scaling_factor");
        scale = pow(pt_yarn_magnitude(factor, GET("model.mscale_all_dim")), 2) /
                sqrt(GET("model.qk_head_dim") + GET("model.qk_pos_emb_head_dim"));
    } else {
        scale = 1 / sqrt(GET("model.kv_channels"));
    }
    set_key(&im->conversion, key, "the head's width", s->read_doubt ? NAN : scale);
}

static void import_end_token(pt_importer *im)
{
    pt_conversion *c = &im->conversion;
    const json_t *eos = pt_field_of(c->root, "eos_token_id");
    eos = json_is_array(eos) ? json_array_get(eos, 0) : eos;
    if (eos)
        pt_import_suggest(im, "imported.eos_token_id", "eos_token_id",
                          pt_field_text(c->arena, eos));
}

void pt_import_model(pt_importer *im, const char *folder)
{
    pt_conversion *c = &im->conversion;
    const pt_family *family = c->family;
    c->get = get_key;
    c->set = set_key;
    c->refuse = refuse;
    pt_import_check_extras(im, folder);
    add_defaults(c, family->defaults);
    add_defaults(c, family->shared_defaults);
    if (family->prepare)
        family->prepare(c);
    pt_import_override_vocabulary(im);

    /* The MLP's width waits until it is known which layers have experts. */
    const pt_family_row *rows = pt_family_rows(c->arena, family);
    const pt_family_row *mlp_width = pt_family_find_row(rows, MLP_WIDTH_KEY);
    for (const pt_family_row *row = rows; pt_family_is_row(row); row++)
        if (row != mlp_width)
            import_row(im, row);
    if (c->pattern)
        import_pattern(im);
    bool is_dense = c->pattern && !strchr(c->pattern, pt_sublayer_kinds[PT_EXPERT_MLP].symbol);
    const pt_family_row *expert_rows = is_dense ? NULL : pt_family_expert_rows(c->arena, family);
    import_experts(im, expert_rows);
    start_layers(im, pt_family_is_row(expert_rows));
    if (family->read)
        family->read(c);
    if (mlp_width)
        import_mlp_width(im, mlp_width);

    import_bias_keys(im);
    if (family->has_rope) {
        pt_import_rope(im);
        pt_import_window(im);
    }
    import_softmax_scale(im);
    import_end_token(im);
}
