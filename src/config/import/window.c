/* Imports the sliding window, and the layers that have it. */
#include <string.h>

#include "config/import/importer.h"

/* Returns a '1' for each entry of layer_types that slides, or NULL after refusing an entry. */
static const char *listed_layers(pt_conversion *c, const json_t *types)
{
    char *marks = PT_NEW(c->arena, char, json_array_size(types) + 1);
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = pt_field_text(c->arena, json_array_get(types, i));
        marks[i] = strcmp(type, PT_SLIDING_LAYER) == 0 ? '1' : '0';
        if (marks[i] == '0' && strcmp(type, PT_FULL_LAYER) != 0) {
            pt_field_refuse(c, "one of layer_types", json_array_get(types, i));
            return NULL;
        }
    }
    return marks;
}

void pt_import_window(pt_importer *im)
{
    pt_settings *s = im->settings;
    pt_conversion *c = &im->conversion;
    const pt_family_window *window = &c->family->window;
    const json_t *types = pt_field_of(c->root, "layer_types");
    const char *marks = listed_layers(c, types);
    /* A family with a period has no other way to do without the window than layer_types. */
    if (!marks || (!pt_field_of(c->root, "sliding_window") && !window->period) ||
        (window->switch_field && !pt_field_is_on(c, window->switch_field)))
        return;
    if (!types || (window->layers != PT_MAY_LIST_LAYERS && window->layers != PT_LISTS_LAYERS))
        marks = c->windowed;
    if (!strchr(marks, '1'))
        return;
    if (strlen(marks) != (size_t)c->n_layers) {
        pt_import_refuse(im,
                         FORMAT("layer_types lists %zu layers, but the model has %d", strlen(marks),
                                c->n_layers),
                         "Correct config.json.");
        return;
    }
    pt_import_field(im, "imported.sliding_window", c->root, "sliding_window");
    s->imported_windows = marks;
}
