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
