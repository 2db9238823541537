/* Opens the config.json that a key names, and finds its model's family. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/count.h"
#include "base/file.h"
#include "base/json.h"
#include "config/import/importer.h"
#include "config/resolve/folders.h"
#include "config/yaml/scalar.h"
#include "families/registry.h"

static bool find_family(pt_importer *im)
{
    pt_settings *s = im->settings;
    pt_conversion *c = &im->conversion;
    const char *type = pt_field_text(s->arena, pt_field_of(c->root, "model_type")), *known = "";
    for (int i = 0; i < pt_family_count; i++) {
        if (pt_scalar_same_name(type, pt_families[i]->model_type))
            c->family = pt_families[i];
        known = FORMAT("%s%s%s", known, i ? ", " : "one of ", pt_families[i]->model_type);
        if (pt_families[i]->wrapper.model_type)
            known = FORMAT("%s, %s", known, pt_families[i]->wrapper.model_type);
    }
    if (c->family)
        pt_import_fix(im, "model.family", "model_type", c->family->model_type);
    else
        pt_import_refuse_value(im, "model_type", type, known);
    return c->family != NULL;
}

static bool open_model(pt_importer *im)
{
    pt_settings *s = im->settings;
    const char *given = s->request->config_json;
    size_t bytes = given ? strlen(given) : 0;
    const char *text = given ? given : pt_tree_read_file(s->arena, im->place.file, &bytes);
    if (!text) {
        pt_import_refuse(im, FORMAT("cannot be read: %s", strerror(errno)),
                         strcmp(im->key, SEEDED_KEY) == 0
                             ? "Download the model's config.json, and set " SEEDED_KEY " to that "
                               "file or its folder."
                             : "Set " FOLDER_KEY " to a Hugging Face folder, which holds a "
                               "config.json, or to checkpoints that ptrain saved.");
        return false;
    }
    json_error_t error;
    im->conversion.root = pt_json_parse(text, bytes, JSON_DECODE_INT_AS_REAL, &error);
    if (!im->conversion.root) {
        im->place.line = (int)pt_max(error.line, 0);
        pt_import_refuse(im, FORMAT("not valid JSON: %s", error.text),
                         "Correct it, or download it again.");
        return false;
    }
    pt_import_respell(s, im->conversion.root);
    json_t *whole = im->conversion.root;
    im->conversion.root = pt_family_unwrap(whole);
    json_decref(whole);
    return find_family(im);
}

static void doubt_the_model(pt_settings *s)
{
    for (int i = 0; i < pt_schema_count; i++)
        s->values[i].in_doubt |= pt_key_is_imported(&pt_schema[i]) && !s->values[i].written;
}

/* `folder` holds the weights, or is NULL if they will not be read. */
static void import_file(pt_settings *s, const char *key, const char *file, const char *folder)
{
    pt_importer im = {.conversion.arena = s->arena,
                      .settings = s,
                      .key = key,
                      .is_fixed = PT_NEW(s->arena, bool, pt_schema_count),
                      .place.file = file};
    if (open_model(&im)) {
        pt_import_model(&im, folder);
        const json_t *deviation = pt_field_of(im.conversion.root, "initializer_range");
        if (deviation && strcmp(key, SEEDED_KEY) == 0)
            pt_import_suggest(&im, "model.init_method_std", "initializer_range",
                              pt_field_text(s->arena, deviation));
    } else {
        doubt_the_model(s);
    }
    json_decref(im.conversion.root);
}

/* A path names a folder with a config.json, or such a file under any name that ends in .json. */
static const char *config_file(pt_settings *s, const char *path)
{
    return pt_file_has_suffix(path, ".json") && !pt_import_holds(s, path, ".")
               ? path
               : FORMAT("%s/config.json", path);
}

/* Megatron-Bridge saves the key as a note beside a whole architecture, which then stands. */
static bool names_architecture(const pt_settings *s)
{
    return pt_settings_turned_on(s, SEEDED_KEY) &&
           !(pt_settings_turned_on(s, "model.hidden_size") &&
             pt_settings_turned_on(s, "model.num_attention_heads"));
}

bool pt_import_is_asked(const pt_settings *s)
{
    return pt_settings_turned_on(s, FOLDER_KEY) || names_architecture(s);
}

/* A run that began from a Hugging Face model carries its config.json, which describes the model
 * unless the configuration does. */
static bool import_carried(pt_settings *s, const char *run)
{
    const char *file = pt_settings_carried_config(s, run);
    if (!file || pt_settings_turned_on(s, "model.hidden_size") || names_architecture(s))
        return false;
    import_file(s, FOLDER_KEY, file, NULL);
    return true;
}

/* Returns false unless the key leads to a Hugging Face model's config.json. */
static bool import_pretrained(pt_settings *s)
{
    const pt_value *folder = pt_settings_at(s, FOLDER_KEY);
    if (!folder->set && !folder->in_doubt)
        return false;
    bool is_on_disk = !folder->in_doubt && !s->request->config_json, is_run = false;
    const char *stand_in = is_on_disk ? pt_settings_base_stand_in(s, &is_run) : NULL;
    if (!stand_in)
        is_run = is_on_disk && pt_import_is_run(s, folder->text);
    *pt_settings_at(s, is_run ? "checkpoint.pretrained_run" : "checkpoint.pretrained_model") =
        *folder;
    if (is_run)
        return import_carried(s, stand_in ? stand_in : folder->text);
    if (stand_in) {
        import_file(s, FOLDER_KEY, FORMAT("%s/imported.config.json", stand_in), NULL);
    } else if (folder->in_doubt || (is_on_disk && access(folder->text, F_OK) != 0)) {
        /* A URL is left to the rule that refuses URLs. */
        s->model_unseen = is_on_disk && !pt_file_is_url(folder->text);
        doubt_the_model(s);
    } else {
        import_file(s, FOLDER_KEY, config_file(s, folder->text), is_on_disk ? folder->text : NULL);
    }
    return true;
}

void pt_settings_import(pt_settings *s)
{
    if (import_pretrained(s) || !names_architecture(s))
        return;
    const pt_value *path = pt_settings_at(s, SEEDED_KEY);
    if (path->in_doubt)
        doubt_the_model(s);
    else
        import_file(s, SEEDED_KEY, config_file(s, path->text), NULL);
}
