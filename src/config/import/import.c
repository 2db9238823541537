/* Opens the config.json of checkpoint.pretrained_checkpoint, and finds its model's family. */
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
    }
    if (c->family)
        pt_import_fix(im, "model.family", "model_type", c->family->model_type);
    else
        pt_import_refuse_value(im, "model_type", type, known);
    return c->family != NULL;
}

static bool open_model(pt_importer *im, const char *folder)
{
    pt_settings *s = im->settings;
    const char *given = s->request->config_json;
    if (!given && access(folder, F_OK) != 0) {
        /* A URL is left to the rule that refuses URLs. */
        s->model_unseen = !pt_file_is_url(folder);
        return false;
    }
    size_t bytes = given ? strlen(given) : 0;
    const char *text = given ? given : pt_tree_read_file(s->arena, im->place.file, &bytes);
    if (!text) {
        pt_import_refuse(im, FORMAT("cannot be read: %s", strerror(errno)),
                         "Set " FOLDER_KEY " to a Hugging Face folder, which holds a config.json, "
                         "or to checkpoints that ptrain saved.");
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
    return find_family(im);
}

void pt_settings_import(pt_settings *s)
{
    const pt_value *folder = pt_settings_at(s, FOLDER_KEY);
    if (!folder->set && !folder->in_doubt)
        return;
    bool is_on_disk = !folder->in_doubt && !s->request->config_json, is_run = false;
    const char *stand_in = is_on_disk ? pt_settings_base_stand_in(s, &is_run) : NULL;
    if (!stand_in)
        is_run = is_on_disk && pt_import_is_run(s, folder->text);
    *pt_settings_at(s, is_run ? "checkpoint.pretrained_run" : "checkpoint.pretrained_model") =
        *folder;
    if (is_run)
        return;
    pt_importer im = {.conversion.arena = s->arena,
                      .settings = s,
                      .is_fixed = PT_NEW(s->arena, bool, pt_schema_count),
                      .place.file =
                          stand_in ? FORMAT("%s/imported.config.json", stand_in)
                                   : FORMAT("%s/config.json", folder->set ? folder->text : "")};
    if (!folder->in_doubt && open_model(&im, stand_in ? stand_in : folder->text)) {
        pt_import_model(&im, is_on_disk && !stand_in ? folder->text : NULL);
    } else {
        for (int i = 0; i < pt_schema_count; i++)
            s->values[i].in_doubt |= pt_key_is_imported(&pt_schema[i]) && !s->values[i].written;
    }
    json_decref(im.conversion.root);
}
