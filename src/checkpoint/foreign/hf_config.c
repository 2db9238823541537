#include "checkpoint/foreign/hf_config.h"

#include <string.h>

#include "base/count.h"
#include "base/json.h"
#include "checkpoint/foreign/hf_members.h"
#include "config/longrope.h"
#include "config/schema/schema.h"
#include "config/yaml/scalar.h"
#include "config/yarn.h"
#include "families/activations.h"
#include "families/fields.h"
#include "families/registry.h"

#define SET(name, value) json_object_set_new(root, name, value)
#define WHOLE(name, value) SET(name, json_integer(value))
#define REAL(name, value) SET(name, json_real(value))
#define FLAG(name, value) SET(name, json_boolean(value))
#define TEXT(name, value) SET(name, json_string(value))

const pt_family *pt_hf_config_family(const json_t *config)
{
    return pt_family_find(json_string_value(json_object_get(config, "model_type")));
}

/* Reads a number as importing does, which takes a quoted one too. */
static double number_in(const json_t *field)
{
    double number = json_number_value(field);
    return json_is_string(field) && !pt_scalar_number(json_string_value(field), &number) ? 0
                                                                                         : number;
}

static const char *exported_key(const pt_family_row *row)
{
    return row->resolved_key ? row->resolved_key : row->key;
}

/* A flag that stands for several keys is true if any is. Export writes zeros for the others. */
static bool any_key_is_on(pt_conversion *c, const pt_family_row *rows, const char *field)
{
    for (const pt_family_row *row = rows; pt_family_is_row(row); row++)
        if (row->field && strcmp(row->field, field) == 0 && c->get(c, exported_key(row)) != 0)
            return true;
    return false;
}

static json_t *field_value(pt_conversion *c, const pt_family_row *rows, const pt_family_row *row)
{
    if (row->value)
        return json_string(row->value);
    const char *key = exported_key(row);
    if (strcmp(key, PT_ACTIVATION_KEY) == 0)
        return json_string(pt_activation_theirs(pt_hf_attempt_show((pt_hf_attempt *)c, key)));
    double number = c->get(c, key);
    if (number == 0 && pt_family_null_is_0(row))
        return json_null();
    switch (pt_schema_find(key)->type) {
    case PT_FLAG: return json_boolean(any_key_is_on(c, rows, row->field));
    case PT_WHOLE: return json_integer((json_int_t)number);
    case PT_REAL: return json_real(number);
    default: return json_string(pt_hf_attempt_show((pt_hf_attempt *)c, key));
    }
}

static void write_rows(pt_conversion *c, const pt_family_row *rows)
{
    for (const pt_family_row *row = rows; pt_family_is_row(row); row++)
        if (row->field && (row->key || row->value) && !row->is_import_only)
            pt_field_set(c, row->field, field_value(c, rows, row));
}

static json_t *yarn_scaling(pt_conversion *c, const pt_config *run)
{
    const pt_yarn_config *yarn = &run->model.yarn;
    json_t *root = json_object();
    TEXT("rope_type", "yarn");
    REAL("factor", yarn->factor);
    WHOLE("original_max_position_embeddings", yarn->original_context);
    REAL("beta_fast", yarn->beta_fast);
    REAL("beta_slow", yarn->beta_slow);
    if (!yarn->rounds_range)
        FLAG("truncate", false);

    const pt_yarn_keys *keys = pt_yarn_keys_of(run->model.latent.kv_lora_rank > 0);
    double mscale = c->get(c, keys->mscale);
    double all_dim = c->get(c, keys->mscale_all_dim);
    if (all_dim != 0) {
        REAL("mscale", mscale);
        REAL("mscale_all_dim", all_dim);
    }
    double implied = mscale != 0 && all_dim != 0 ? pt_yarn_magnitude(yarn->factor, mscale) /
                                                       pt_yarn_magnitude(yarn->factor, all_dim)
                                                 : pt_yarn_magnitude(yarn->factor, 1);
    if (yarn->amplitude != implied)
        REAL("attention_factor", yarn->amplitude);
    return root;
}

static json_t *factor_list(pt_arena *arena, const char *text)
{
    int64_t count = pt_longrope_read(text, NULL, 0);
    double *factors = PT_NEW(arena, double, count);
    pt_longrope_read(text, factors, count);
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(factors[i]));
    return list;
}

static json_t *longrope_scaling(pt_conversion *c, const pt_model_config *model)
{
    json_t *root = json_object();
    int64_t original = model->longrope_original_max_position_embeddings;
    TEXT("rope_type", "longrope");
    SET("short_factor", factor_list(c->arena, model->longrope_short_factor));
    SET("long_factor", factor_list(c->arena, model->longrope_long_factor));
    WHOLE("original_max_position_embeddings", original);
    double context = number_in(json_object_get(c->root, "max_position_embeddings"));
    if (model->longrope_attention_factor != pt_longrope_amplitude(context, (double)original))
        REAL("attention_factor", model->longrope_attention_factor);
    return root;
}

static json_t *rope_scaling(pt_conversion *c, const pt_config *run)
{
    const pt_model_config *model = &run->model;
    if (model->yarn.factor > 0)
        return yarn_scaling(c, run);
    if (model->longrope_short_factor)
        return longrope_scaling(c, model);
    bool is_linear = model->seq_len_interpolation_factor != 1;
    if (model->rope_scaling && !(is_linear && model->rope_scaling_factor == 1))
        return json_pack("{ss sf sf sf sI}", "rope_type", "llama3", "factor",
                         model->rope_scaling_factor, "low_freq_factor", model->low_freq_factor,
                         "high_freq_factor", model->high_freq_factor,
                         "original_max_position_embeddings", (json_int_t)model->old_context_len);
    if (is_linear)
        return json_pack("{ss sf}", "rope_type", "linear", "factor",
                         model->seq_len_interpolation_factor);
    return json_null();
}

/* transformers 5 does not take every family's base for windowed layers from the older fields. */
static void write_rope_by_layer_type(pt_conversion *c, const pt_model_config *model)
{
    json_t *root = c->root,
           *full = json_pack("{ss sf}", "rope_type", "default", "rope_theta", model->rotary_base);
    json_object_update(full, json_object_get(root, "rope_scaling"));
    double base = model->window_rotary_base > 0 ? model->window_rotary_base : model->rotary_base;
    SET("rope_parameters", json_pack("{so s{ss sf}}", PT_FULL_LAYER, full, PT_SLIDING_LAYER,
                                     "rope_type", "default", "rope_theta", base));
    if (strcmp(c->family->rope.window_base_field, "rope_theta") != 0)
        REAL(c->family->rope.window_base_field, base);
}

/* These are the fields of transformers 4, which 5 reads too. */
static void write_rope(pt_conversion *c, const pt_config *run, const json_t *imported)
{
    json_t *root = c->root;
    const json_t *context = json_object_get(root, "max_position_embeddings");
    double trained = c->get(c, "model.max_position_embeddings");
    if (!pt_json_odd_number(context))
        WHOLE("max_position_embeddings", (json_int_t)fmin(fmax(number_in(context), trained), 9e18));
    REAL("rope_theta", run->model.rotary_base);
    SET("rope_scaling", rope_scaling(c, run));
    pt_hf_members_keep_rope(json_object_get(root, "rope_scaling"), imported);
    if (c->family->rope.may_be_partial)
        REAL("partial_rotary_factor", run->model.rotary_percent);
    if (c->family->rope.window_base_field)
        write_rope_by_layer_type(c, &run->model);
}

/* Where the run has no window to write, an imported one stays only if it covers the sequence. */
static void drop_window(pt_conversion *c, const pt_config *run, bool is_imported)
{
    enum { DEFAULT_WINDOW = 4096 };
    json_t *root = c->root;
    const pt_family_window *form = &c->family->window;
    const json_t *field = json_object_get(root, "sliding_window");
    double window = field ? number_in(field) : DEFAULT_WINDOW;
    bool stays = is_imported && window >= (double)run->dataset.seq_length;
    if (!stays && form->layers != PT_NEVER_SLIDES)
        SET("sliding_window", json_null());
    if (!stays && form->switch_field)
        json_object_del(root, form->switch_field);
    if (!stays || (int)json_array_size(json_object_get(root, "layer_types")) != c->n_layers)
        json_object_del(root, "layer_types");
}

static void write_layer_types(pt_conversion *c)
{
    json_t *types = json_array();
    for (const char *mark = c->windowed; *mark; mark++)
        json_array_append_new(types, json_string(*mark == '1' ? PT_SLIDING_LAYER : PT_FULL_LAYER));
    pt_field_set(c, "layer_types", types);
    /* Older versions of transformers read only this field. */
    const char *first_layer_field = c->family->window.first_layer_field;
    if (first_layer_field)
        pt_field_set_whole(c, first_layer_field, (double)strspn(c->windowed, "0"));
}

static void write_window(pt_conversion *c, const pt_config *run, bool is_imported)
{
    json_t *root = c->root;
    const pt_family_window *form = &c->family->window;
    bool lists = form->layers == PT_LISTS_LAYERS ||
                 (form->layers == PT_MAY_LIST_LAYERS && json_object_get(root, "layer_types"));
    /* Such a class needs a window even if no layer has it, and has one by default. */
    if (!run->model.window && form->period) {
        write_layer_types(c);
        return;
    }
    if (!run->model.window || form->layers == PT_NEVER_SLIDES ||
        (strchr(c->windowed, '0') && !lists)) {
        drop_window(c, run, is_imported);
        return;
    }
    WHOLE("sliding_window", run->model.window);
    if (form->switch_field)
        FLAG(form->switch_field, true);
    if (lists)
        write_layer_types(c);
    else
        json_object_del(root, "layer_types");
}

/* If a token's id were left out, transformers would take that of the family's own tokenizer. */
static void write_special_tokens(json_t *root, const pt_config *run, bool has_imported)
{
    static const char *const names[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (!json_object_get(root, names[i]))
            SET(names[i], json_null());
    if (!has_imported && run->dataset.eod_id >= 0)
        WHOLE("eos_token_id", run->dataset.eod_id);
}

const char *pt_hf_config_dump(pt_arena *arena, const json_t *root)
{
    for (int digits = 15;; digits++) {
        size_t flags = JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(digits);
        size_t bytes = json_dumpb(root, NULL, 0, flags);
        char *text = PT_NEW(arena, char, bytes + 2);
        text[json_dumpb(root, text, bytes, flags)] = '\n';
        json_t *again = json_loads(text, 0, NULL);
        bool is_exact = digits == 17 || json_equal(again, root);
        json_decref(again);
        if (!is_exact)
            continue;
        pt_json_restore_numbers(text);
        return text;
    }
}

const char *pt_hf_config_text(pt_hf_attempt *attempt, const json_t *imported,
                              bool keeps_architecture, pt_dtype dtype)
{
    pt_conversion *c = &attempt->conversion;
    const pt_family *family = c->family;
    const pt_config *run = attempt->run;
    bool is_imported = pt_hf_config_family(imported) == family;
    json_t *root = c->root = pt_hf_members_copy(c->arena, imported, family, is_imported);
    if (!is_imported)
        write_special_tokens(root, run, imported != NULL);

    TEXT("model_type", family->exported_type ? family->exported_type : family->model_type);
    SET("architectures", json_pack("[s]", family->class_name));
    TEXT("dtype", dtype == PT_BF16 ? "bfloat16" : "float32");
    json_object_set(root, "torch_dtype", json_object_get(root, "dtype"));
    write_rows(c, pt_family_rows(c->arena, family));
    if (run->model.moe.n_experts)
        write_rows(c, pt_family_expert_rows(c->arena, family));
    if (family->has_rope) {
        write_rope(c, run, imported);
        write_window(c, run, is_imported);
    }
    if (pt_family_has_predictors(family))
        WHOLE("num_nextn_predict_layers", attempt->n_predictors);
    if (family->write)
        family->write(c);
    if (keeps_architecture)
        pt_hf_members_restore(root, c->arena, imported, family);
    const char *text = pt_hf_config_dump(c->arena, root);
    json_decref(root);
    c->root = NULL;
    return text;
}
