#include "config/import/importer.h"

#include <ctype.h>
#include <dirent.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "config/bridge/saved_run.h"
#include "config/yaml/scalar.h"

bool pt_import_holds(pt_settings *s, const char *folder, const char *name)
{
    return pt_file_exists(FORMAT("%s/%s", folder, name));
}

bool pt_import_names_an_update(const char *name)
{
    if (strncmp(name, "iter_", 5) != 0)
        return false;
    size_t n_digits = strspn(name + 5, "0123456789");
    return n_digits >= 7 && !name[5 + n_digits];
}

bool pt_import_is_run(pt_settings *s, const char *folder)
{
    if (pt_import_holds(s, folder, "manifest.json"))
        return !pt_import_holds(s, folder, "model.safetensors") &&
               !pt_import_holds(s, folder, "model.safetensors.index.json");
    /* A run may save into its model's folder, which must mean the same when it resumes. */
    DIR *listing = pt_import_holds(s, folder, "config.json") ? NULL : opendir(folder);
    if (!listing)
        return false;
    bool found = pt_saved_run_update(s->arena, folder) != NULL;
    for (const struct dirent *entry; !found && (entry = readdir(listing));)
        found = pt_import_names_an_update(entry->d_name) &&
                pt_import_holds(s, folder, FORMAT("%s/manifest.json", entry->d_name));
    closedir(listing);
    return found;
}

void pt_import_refuse(pt_importer *im, const char *message, const char *fix)
{
    pt_settings_report(im->settings, "imported-model", im->key, &im->place, message, fix);
}

void pt_import_refuse_value(pt_importer *im, const char *name, const char *text, const char *wanted)
{
    pt_settings *s = im->settings;
    pt_import_refuse(im, FORMAT("%s is %s, but ptrain takes %s", name, text, wanted),
                     "Start from another model, or correct config.json if it is damaged.");
}

void pt_import_refuse_key(pt_settings *s, const char *key, const char *message)
{
    pt_settings_report(s, "architecture", FORMAT("%s " FOLDER_KEY " " SEEDED_KEY, key), NULL,
                       message, FORMAT("Remove %s: the imported model supplies it.", key));
}

static json_t *respelt(pt_settings *s, json_t *value)
{
    if (!json_is_string(value)) {
        pt_import_respell(s, value);
        return json_incref(value);
    }
    char *text = FORMAT("%s", json_string_value(value));
    double number;
    bool flag;
    if (pt_scalar_number(text, &number) && isfinite(number) && !pt_scalar_may_be_thousands(text))
        return json_real(number);
    if (pt_scalar_flag(text, &flag))
        return json_boolean(flag);
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return json_string(text);
}

void pt_import_respell(pt_settings *s, json_t *container)
{
    for (size_t i = 0; i < json_array_size(container); i++)
        json_array_set_new(container, i, respelt(s, json_array_get(container, i)));
    for (void *at = json_object_iter(container); at; at = json_object_iter_next(container, at))
        json_object_iter_set_new(container, at, respelt(s, json_object_iter_value(at)));
}

/* Fills `value`, or reports the field and puts the key in doubt. */
static bool parse(pt_importer *im, const char *key, const char *name, const char *text,
                  pt_value *value)
{
    pt_settings *s = im->settings;
    const char *wanted = pt_settings_parse(s->arena, pt_schema_find(key),
                                           &(pt_node){.kind = PT_SCALAR, .text = text}, value);
    if (wanted) {
        pt_import_refuse_value(im, name, text, wanted);
        pt_settings_at(s, key)->in_doubt = true;
    }
    return !wanted;
}

void pt_import_fix(pt_importer *im, const char *key, const char *name, const char *text)
{
    pt_settings *s = im->settings;
    pt_value *value = pt_settings_at(s, key), imported = {0};
    im->is_fixed[value - s->values] = true;
    if (!parse(im, key, name, text, &imported))
        return;
    if (value->written && !value->in_doubt &&
        !pt_key_values_agree(pt_schema_find(key), value->number, imported.number))
        pt_import_refuse_key(s, key,
                             FORMAT("%s is %s, but %s makes it %s (%s)", key,
                                    pt_settings_show(s, key, value), im->place.file,
                                    pt_settings_show(s, key, &imported), name));
    else
        imported.written = value->written;
    *value = imported;
}

void pt_import_excuse(pt_importer *im, const char *keys)
{
    pt_settings *s = im->settings;
    const pt_value *defaults = pt_settings_defaults(s->arena);
    for (char *rest = FORMAT("%s", keys); rest;) {
        ptrdiff_t row = pt_schema_find(strsep(&rest, " ")) - pt_schema;
        if (!s->values[row].in_doubt)
            s->values[row] = defaults[row];
    }
}

void pt_import_field(pt_importer *im, const char *key, const json_t *object, const char *name)
{
    pt_import_fix(im, key, name, pt_field_text(im->settings->arena, pt_field_of(object, name)));
}

void pt_import_number(pt_importer *im, const char *key, const char *name, double number)
{
    pt_import_fix(im, key, name, pt_text_exact(number).text);
}

void pt_import_flag(pt_importer *im, const char *key, const char *name, bool flag)
{
    pt_import_fix(im, key, name, flag ? "true" : "false");
}

void pt_import_suggest(pt_importer *im, const char *key, const char *name, const char *text)
{
    pt_value *value = pt_settings_at(im->settings, key), imported = {0};
    if (!value->written && parse(im, key, name, text, &imported))
        *value = imported;
}
