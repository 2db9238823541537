/* Refuses what a model's folder may hold besides an architecture, and transformers would act on. */
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "config/import/importer.h"
#include "families/quantisation.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE SINGLE_FILE ".index.json"

static void check_fields(pt_importer *im)
{
    static const char *const unimplemented[] = {"add_cross_attention", "pruned_heads",
                                                "use_bidirectional_attention", "per_layer_config"};
    for (int i = 0; i < PT_LENGTH(unimplemented); i++)
        if (pt_field_is_on(&im->conversion, unimplemented[i]))
            pt_field_refuse(&im->conversion, unimplemented[i],
                            pt_field_of(im->conversion.root, unimplemented[i]));
    const json_t *causal = json_object_get(im->conversion.root, "is_causal");
    if (causal && !pt_field_is_truthy(causal))
        pt_field_refuse(&im->conversion, "is_causal", causal);
    if (pt_field_is_on(&im->conversion, "configuration_files"))
        pt_import_refuse(im, "configuration_files has transformers read another file in its place",
                         "Copy the one that you mean over config.json, without that field.");
}

static void check_quantisation(pt_importer *im)
{
    const char *refusal =
        pt_quantisation_read(&(pt_quantisation){0}, im->settings->arena, im->conversion.root);
    if (refusal)
        pt_import_refuse(im, refusal, "Start from the model's unquantised release.");
}

static void check_weights_name(pt_importer *im, const char *folder)
{
    pt_settings *s = im->settings;
    const json_t *field = pt_field_of(im->conversion.root, "transformers_weights");
    const char *name = pt_field_text(s->arena, field);
    if (!field || strcmp(name, SINGLE_FILE) == 0 ||
        (strcmp(name, INDEX_FILE) == 0 && !pt_import_holds(s, folder, SINGLE_FILE)))
        return;
    pt_import_refuse(
        im,
        FORMAT("transformers_weights has transformers load %s, but ptrain reads " SINGLE_FILE
               ", or else " INDEX_FILE,
               name),
        "Give the weights that you mean one of those names, and remove the field.");
}

static void warn_of_code(pt_importer *im)
{
    pt_settings *s = im->settings;
    const json_t *code =
        pt_field_of(pt_field_of(im->conversion.root, "auto_map"), "AutoModelForCausalLM");
    const pt_family *family = im->conversion.family;
    if (code)
        pt_settings_report(
            s, "imported-code", FOLDER_KEY, &im->place,
            FORMAT("auto_map names Python code for the model, which is not run: "
                   "ptrain trains transformers' own %s",
                   family->exported_type ? family->exported_type : family->model_type),
            "That is what transformers loads without trust_remote_code. If the code "
            "computes the same, as DeepSeek's does, pass --ignore imported-code.");
}

void pt_import_check_extras(pt_importer *im, const char *folder)
{
    check_fields(im);
    check_quantisation(im);
    if (!folder)
        return;
    check_weights_name(im, folder);
    warn_of_code(im);
    if (pt_import_holds(im->settings, folder, "adapter_config.json") &&
        !pt_file_is_same(folder, pt_settings_at(im->settings, "peft.adapter_path")->text))
        pt_import_refuse(im,
                         "adapter_config.json lies beside it, so transformers adds an adapter to "
                         "these weights, and ptrain would not",
                         "Name the folder in peft.adapter_path too, merge it with PEFT's "
                         "merge_and_unload(), or move the adapter's files away.");
}
