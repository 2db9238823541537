/* Lets written keys change an imported model's rotation and grow its vocabulary. They edit the
 * fields of config.json before those are read, so the result is the model that transformers would
 * make of the edited file. */
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "config/import/importer.h"
#include "config/layers.h"
#include "config/yarn.h"

#define CONTEXT_FIELD "original_max_position_embeddings"
#define VOCABULARY_KEY "model.vocab_size"

/* Whether the key is written with another value than `imported`. */
static bool differs(const pt_importer *im, const char *key, double imported)
{
    const pt_value *value = pt_settings_at(im->settings, key);
    return value->written && value->set && !value->in_doubt &&
           !pt_key_values_agree(pt_schema_find(key), value->number, imported);
}

static double written(const pt_importer *im, const char *key)
{
    return pt_settings_at(im->settings, key)->number;
}

static bool says(const pt_importer *im, const char *key, double number)
{
    return pt_settings_at(im->settings, key)->written && written(im, key) == number;
}

/* A key may be left over from another model's recipe, so each change is a warning. */
static void report(pt_importer *im, const char *key, const char *imported)
{
    pt_settings *s = im->settings;
    pt_settings_report(s, "imported-changed", key, NULL,
                       FORMAT("%s is %s, which replaces the %s of %s", key,
                              pt_settings_show(s, key, pt_settings_at(s, key)), imported,
                              im->place.file),
                       FORMAT("Remove %s, unless the model is meant to change.", key));
}

static void set_fact(pt_importer *im, const char *name, double number)
{
    *pt_settings_at(im->settings, name) = (pt_value){.set = true, .number = number};
}

static double number_or(const json_t *field, double otherwise)
{
    return json_number_value(field) != 0 ? json_number_value(field) : otherwise;
}

bool pt_import_replaces_rotation(pt_importer *im, const char *key, const char *name,
                                 double imported)
{
    pt_settings *s = im->settings;
    if (!differs(im, key, imported))
        return false;
    report(im, key, FORMAT("%s of %s", name, pt_text_exact(imported).text));
    set_fact(im, "model.has_own_rotation", true);
    return true;
}

static bool replace(pt_importer *im, json_t *rope, const char *name, const char *key,
                    double imported)
{
    bool replaces = pt_import_replaces_rotation(im, key, name, imported);
    if (replaces)
        json_object_set_new(rope, name, json_real(written(im, key)));
    return replaces;
}

/* A kind of scaling, with the keys of its factor and its original context. */
typedef struct {
    const char *type, *factor, *context;
    bool is_on;
} scaling;

static void replace_context(pt_importer *im, json_t *rope, const char *key)
{
    json_t *root = im->conversion.root;
    double imported = number_or(pt_field_of(root, "max_position_embeddings"), 0);
    imported = number_or(pt_field_of(root, CONTEXT_FIELD),
                         number_or(pt_field_of(rope, CONTEXT_FIELD), imported));
    if (replace(im, rope, CONTEXT_FIELD, key, imported))
        json_object_del(root, CONTEXT_FIELD);
}

static bool replace_member(pt_importer *im, json_t *rope, const char *name, const char *key,
                           double otherwise)
{
    return replace(im, rope, name, key, number_or(pt_field_of(rope, name), otherwise));
}

static void replace_yarn(pt_importer *im, json_t *rope, const pt_yarn_keys *keys)
{
    replace_member(im, rope, "beta_fast", keys->beta_fast, 32);
    replace_member(im, rope, "beta_slow", keys->beta_slow, 1);
    const json_t *truncate = json_object_get(rope, "truncate");
    replace(im, rope, "truncate", YARN_ROUNDING_KEY, !truncate || pt_field_is_truthy(truncate));
    bool has_amplitude = replace_member(im, rope, "mscale", keys->mscale, 1);
    has_amplitude |= replace_member(im, rope, "mscale_all_dim", keys->mscale_all_dim, 0);
    if (!has_amplitude)
        return;
    /* transformers would ignore one mscale without the other. */
    double factor = number_or(pt_field_of(rope, "factor"), 1);
    double amplitude = pt_yarn_magnitude(factor, number_or(pt_field_of(rope, "mscale"), 1)) /
                       pt_yarn_magnitude(factor, number_or(pt_field_of(rope, "mscale_all_dim"), 0));
    json_object_set_new(rope, "attention_factor", json_real(amplitude));
}

/* Drops the imported scaling for another, whose members are then taken as they are written. */
static void start_scaling(pt_importer *im, json_t *rope, scaling wanted, const char *imported)
{
    pt_settings *s = im->settings;
    report(im, wanted.factor, FORMAT("%s rope_type", imported));
    set_fact(im, "model.has_own_rotation", true);
    json_t *fresh =
        json_pack("{ss sf sO* sO*}", "rope_type", wanted.type, "factor", written(im, wanted.factor),
                  "rope_theta", pt_field_of(rope, "rope_theta"), "partial_rotary_factor",
                  pt_field_of(rope, "partial_rotary_factor"));
    if (strcmp(wanted.type, "llama3") == 0) {
        json_object_set_new(fresh, "low_freq_factor", json_real(GET("model.low_freq_factor")));
        json_object_set_new(fresh, "high_freq_factor", json_real(GET("model.high_freq_factor")));
    }
    if (wanted.context && WRITTEN(wanted.context)) {
        json_object_set_new(fresh, CONTEXT_FIELD, json_real(GET(wanted.context)));
        json_object_del(im->conversion.root, CONTEXT_FIELD);
    }
    json_object_clear(rope);
    json_object_update(rope, fresh);
    json_decref(fresh);
}

/* A factor of 1 is many recipes' way to say nothing, so it never turns a scaling off. */
static void replace_scaling(pt_importer *im, json_t *rope)
{
    bool latent = written(im, LATENT_KEY) != 0;
    const pt_yarn_keys *yarn = pt_yarn_keys_of(latent);
    const scaling kinds[] = {
        {.type = "yarn",
         .factor = yarn->factor,
         .context = yarn->original_context,
         .is_on = latent ? says(im, "model.rope_type", true)
                         : says(im, "model.position_embedding_type", PT_YARN_POSITIONS)},
        {.type = "llama3",
         .factor = "model.rope_scaling_factor",
         .context = "model.old_context_len",
         .is_on = !latent && says(im, "model.rope_scaling", true)},
        {.type = "linear", .factor = "model.seq_len_interpolation_factor", .is_on = !latent},
    };
    const char *imported = pt_field_rope_type(im->conversion.arena, rope);
    for (const scaling *k = kinds; k < kinds + PT_LENGTH(kinds); k++) {
        bool is_imported = strcmp(k->type, imported) == 0, scales = differs(im, k->factor, 1);
        if (!is_imported && !(k->is_on && scales))
            continue;
        if (!is_imported)
            start_scaling(im, rope, *k, imported);
        else if (scales)
            replace_member(im, rope, "factor", k->factor, 1);
        if (k->context)
            replace_context(im, rope, k->context);
        if (strcmp(k->type, "yarn") == 0)
            replace_yarn(im, rope, yarn);
        if (strcmp(k->type, "llama3") == 0) {
            replace_member(im, rope, "low_freq_factor", "model.low_freq_factor", 1);
            replace_member(im, rope, "high_freq_factor", "model.high_freq_factor", 4);
        }
        return;
    }
}

json_t *pt_import_override_rope(pt_importer *im, const json_t *imported)
{
    json_t *rope = json_is_object(imported) ? json_deep_copy(imported) : json_object();
    replace_scaling(im, rope);
    double base = number_or(pt_field_of(im->conversion.root, "rope_theta"), 0);
    replace_member(im, rope, "rope_theta", "model.rotary_base", base);
    return rope;
}

void pt_import_override_vocabulary(pt_importer *im)
{
    json_t *root = im->conversion.root;
    double imported = json_number_value(pt_field_of(root, "vocab_size"));
    if (imported < 1 || imported != floor(imported) || !differs(im, VOCABULARY_KEY, imported) ||
        written(im, VOCABULARY_KEY) < imported)
        return;
    set_fact(im, "model.imported_vocab_size", imported);
    json_object_set_new(root, "vocab_size", json_real(written(im, VOCABULARY_KEY)));
}
