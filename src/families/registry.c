#include "families/registry.h"

#include <strings.h>

#include "base/count.h"
#include "families/registered.h"

/* The build writes PT_FAMILIES, with a FAMILY(name) for each name in meson.build. */
#define FAMILY(name) extern const pt_family pt_##name##_family;
PT_FAMILIES
#undef FAMILY

#define FAMILY(name) &pt_##name##_family,
const pt_family *const pt_families[] = {PT_FAMILIES};
const int pt_family_count = PT_LENGTH(pt_families);

const pt_family *pt_family_find(const char *model_type)
{
    for (int i = 0; model_type && i < pt_family_count; i++)
        if (strcasecmp(model_type, pt_families[i]->model_type) == 0)
            return pt_families[i];
    return NULL;
}

static json_t *text_part(const json_t *root, const pt_family *family)
{
    /* transformers reads these from the whole model's fields, if it has them. */
    static const char *const outer[] = {"tie_word_embeddings", "quantization_config",
                                        "transformers_weights", "configuration_files",
                                        "eos_token_id"};
    json_t *text = json_object();
    json_object_update(text, json_object_get(root, "text_config"));
    for (int i = 0; i < PT_LENGTH(outer); i++)
        if (json_object_get(root, outer[i]))
            json_object_set(text, outer[i], json_object_get(root, outer[i]));
    json_object_set_new(text, "model_type", json_string(family->model_type));
    return text;
}

json_t *pt_family_unwrap(json_t *root)
{
    const char *type = json_string_value(json_object_get(root, "model_type"));
    for (int i = 0; type && i < pt_family_count; i++) {
        const char *wrapper = pt_families[i]->wrapper.model_type;
        if (wrapper && strcasecmp(type, wrapper) == 0)
            return text_part(root, pt_families[i]);
    }
    return json_incref(root);
}
