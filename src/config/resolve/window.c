/* Resolves the sliding window, and the layers that have it, from keys or an imported model. */
#include <math.h>
#include <string.h>

#include "config/import/importer.h"
#include "config/layers.h"
#include "config/pipeline.h"
#include "config/resolve/formulas.h"
#include "config/windows.h"

typedef struct {
    double n_keys; /* 0 if there is no window. */
    const char *layers;
} window;

/* The key counts the tokens before a query, and its -1 is all of them. */
static double written_keys(pt_settings *s)
{
    const pt_value *size = pt_settings_read(s, WINDOW_KEY);
    return size->set ? fmin(size->numbers[0] + 1, 9e15) : 0;
}

/* Returns a 1 for each layer with attention that the key does not skip, or NULL if it is refused.
 */
static const char *written_layers(pt_settings *s, int n_layers)
{
    static const char fix[] = "Write N for no window in every Nth layer, or a 1 for each layer "
                              "that has it and a 0 for each other, as in [1, 1, 0].";
    const char *pattern = pt_settings_at(s, PATTERN_KEY)->text, *listed = NULL;
    if (pt_settings_at(s, WINDOW_SKIP_KEY)->set) {
        listed = pt_layers_read_frequency(s, WINDOW_SKIP_KEY, PT_ALL_BUT_LAST_OF_N, n_layers,
                                          "window-layers", fix);
        if (!listed)
            return NULL;
    }
    char *marks = PT_NEW(s->arena, char, n_layers + 1);
    for (int i = 0; i < n_layers; i++) {
        bool attends = !pattern || pt_symbol_is_attention(pattern[i]);
        marks[i] = attends && (!listed || listed[i] == '1') ? '1' : '0';
    }
    return marks;
}

/* A key may repeat the model's window, or differ where the trained length cannot tell. */
static window check_against_imported(pt_settings *s, window written)
{
    window imported = {.n_keys = GET("imported.sliding_window"), .layers = s->imported_windows};
    double length = GET("dataset.seq_length");
    double seen = written.n_keys > 0 ? fmin(written.n_keys, length) : length;
    if (IS_SET(WINDOW_KEY) && seen != fmin(imported.n_keys, length))
        pt_import_refuse_key(s, WINDOW_KEY,
                             FORMAT(WINDOW_KEY " is %s, but the imported model's sliding_window of "
                                               "%.0f makes it [%.0f, 0]",
                                    pt_settings_show(s, WINDOW_KEY, pt_settings_at(s, WINDOW_KEY)),
                                    imported.n_keys, imported.n_keys - 1));
    if (IS_SET(WINDOW_SKIP_KEY) && imported.n_keys < length &&
        strcmp(written.layers, imported.layers) != 0)
        pt_import_refuse_key(s, WINDOW_SKIP_KEY,
                             WINDOW_SKIP_KEY " gives the window to other layers than the imported "
                                             "model's");
    return imported;
}

static window window_of(pt_settings *s)
{
    int n_layers = pt_layers_count(s);
    double n_keys = written_keys(s);
    bool is_wanted = IS_SET(WINDOW_SKIP_KEY) || IS_SET("imported.sliding_window") || n_keys > 0;
    if (!is_wanted || !IS_SET("dataset.seq_length") || !n_layers || s->read_doubt)
        return (window){0};
    window found = {.n_keys = n_keys, .layers = written_layers(s, n_layers)};
    if (found.layers && s->imported_windows)
        found = check_against_imported(s, found);
    return found.n_keys > 0 && found.layers && strchr(found.layers, '1') ? found : (window){0};
}

void pt_settings_resolve_window(pt_settings *s)
{
    window found = window_of(s);
    pt_assign(s, "model.window", found.n_keys, NULL);
    *pt_settings_at(s, WINDOWED_ROW) =
        (pt_value){.set = found.layers != NULL, .text = found.layers};
}
