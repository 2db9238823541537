/* Resolves the sliding window, and the layers that have it, from keys or an imported model. */
#include <math.h>
#include <string.h>

#include "config/import/importer.h"
#include "config/layers.h"
#include "config/pipeline.h"
#include "config/resolve/formulas.h"
#include "config/windows.h"

typedef struct {
    double n_keys; /* 0 for none. */
    const char *layers;
} window;

/* The key counts the tokens before a query, and its -1 is all of them. */
static double written_keys(pt_settings *s)
{
    const pt_value *size = pt_settings_read(s, WINDOW_KEY);
    return size->set ? fmin(size->numbers[0] + 1, 9e15) : 0;
}

/* A 1 for each layer with attention that the key does not skip; or NULL, with the key in doubt. */
static const char *written_layers(pt_settings *s, int n_layers)
{
    pt_layer_list list = {0};
    if (pt_settings_at(s, WINDOW_SKIP_KEY)->set) {
        list =
            pt_layers_read_frequency(s, WINDOW_SKIP_KEY, n_layers, "window-layers",
                                     "Write N for no window in every Nth layer, or a 1 for each "
                                     "layer that has it and a 0 for each other, as in [1, 1, 0].");
        if (!list.marks)
            return NULL;
    }
    char *marks = PT_NEW(s->arena, char, n_layers + 1);
    for (int i = 0; i < n_layers; i++) {
        bool skipped =
            list.period > 0 ? fmod(i + 1, list.period) == 0 : list.marks && list.marks[i] == '0';
        marks[i] = skipped || s->layers[i].attention == PT_NO_ATTENTION ? '0' : '1';
    }
    return marks;
}

/* A key may repeat the model's window, or differ where the trained length cannot tell. */
static window check_against_imported(pt_settings *s, window written)
{
    window imported = {GET("imported.sliding_window"), s->imported_windows};
    double length = GET("dataset.seq_length");
    double seen = written.n_keys > 0 ? fmin(written.n_keys, length) : length;
    if (IS_SET(WINDOW_KEY) && seen != fmin(imported.n_keys, length))
        pt_settings_report(s, "architecture", WINDOW_KEY " " FOLDER_KEY, NULL,
                           FORMAT(WINDOW_KEY " is %s, but the imported model's sliding_window of "
                                             "%.0f makes it [%.0f, 0]",
                                  pt_settings_show(s, WINDOW_KEY, pt_settings_at(s, WINDOW_KEY)),
                                  imported.n_keys, imported.n_keys - 1),
                           "Remove " WINDOW_KEY ": the imported model supplies it.");
    if (IS_SET(WINDOW_SKIP_KEY) && imported.n_keys < length &&
        strcmp(written.layers, imported.layers) != 0)
        pt_settings_report(s, "architecture", WINDOW_SKIP_KEY " " FOLDER_KEY, NULL,
                           WINDOW_SKIP_KEY " gives the window to other layers than the imported "
                                           "model's",
                           "Remove " WINDOW_SKIP_KEY ": the imported model supplies it.");
    return imported;
}

static window window_of(pt_settings *s)
{
    const char *pattern = pt_settings_read(s, PATTERN_KEY)->text;
    double n_layers = fmin(GET("model.num_layers"), PT_MAX_LAYERS), n_keys = written_keys(s);
    bool is_wanted = IS_SET(WINDOW_SKIP_KEY) || IS_SET("imported.sliding_window") || n_keys > 0;
    bool miscounts = pattern && (double)strlen(pattern) != n_layers; /* A rule says so. */
    if (!is_wanted || !IS_SET("dataset.seq_length") || miscounts || s->read_doubt)
        return (window){0};
    window found = {n_keys, written_layers(s, (int)n_layers)};
    if (found.layers && s->imported_windows)
        found = check_against_imported(s, found);
    return found.n_keys > 0 && found.layers && strchr(found.layers, '1') ? found : (window){0};
}

void pt_settings_resolve_window(pt_settings *s)
{
    s->read_doubt = false;
    window found = window_of(s);
    pt_assign(s, "model.window", found.n_keys, NULL);
    *pt_settings_at(s, "model.windowed_layers") =
        (pt_value){.set = found.layers != NULL, .text = found.layers};
}
