#include "config/bridge/gemma.h"

#include <math.h>

#include "config/import/importer.h"
#include "config/resolve/formulas.h"
#include "config/windows.h"

void pt_gemma_split_bases(pt_settings *s)
{
    pt_node *leaf = pt_settings_leaf(s, "model.rotary_base");
    if (!leaf || leaf->kind != PT_LIST || leaf->count != 2 || pt_settings_leaf(s, WINDOW_BASE_KEY))
        return;
    pt_node halves[2] = {*leaf, *leaf};
    for (int i = 0; i < 2; i++) {
        if (leaf->items[i].kind != PT_SCALAR)
            return;
        halves[i].kind = PT_SCALAR;
        halves[i].text = leaf->items[i].text;
        halves[i].count = 0;
    }
    halves[0].key = WINDOW_BASE_KEY;
    *leaf = halves[1];
    *PT_PUSH(s->arena, s->leaves, s->n_leaves) = halves[0];
}

/* Sets `key` to what the key `spelling` means for it, unless an imported model says otherwise. */
static void restate(pt_settings *s, const char *key, const char *spelling, double number)
{
    if (!IS_SET("model.family"))
        pt_assign(s, key, number, spelling);
    else if (WRITTEN(spelling) && !pt_key_values_agree(pt_schema_find(key), number, GET(key)) &&
             !s->read_doubt)
        pt_import_refuse_key(s, spelling,
                             FORMAT("%s makes %s %g, but the imported model's is %g", spelling, key,
                                    number, GET(key)));
}

static void respell_window(pt_settings *s)
{
    pt_value *size = pt_settings_at(s, WINDOW_KEY), *skips = pt_settings_at(s, WINDOW_SKIP_KEY);
    const pt_value *pattern = pt_settings_at(s, INTERLEAVING_KEY);
    if (pattern->set && !skips->written)
        *skips = (pt_value){.set = true, .text = FORMAT("%.0f", pattern->numbers[0] + 1)};
    double n_keys = size->numbers[0];
    if ((pattern->set || ON(WINDOW_BASE_KEY)) && size->number == 1 && n_keys >= 1 &&
        n_keys == floor(n_keys))
        *size = (pt_value){.written = size->written,
                           .set = true,
                           .number = 2,
                           .numbers = {n_keys - 1, 0},
                           .text = FORMAT("[%.0f, 0]", n_keys - 1)};
}

void pt_gemma_respell(pt_settings *s)
{
    respell_window(s);
    s->read_doubt = false;
    if (ON(WINDOW_BASE_KEY) && !ON("model.rope_scaling") &&
        pt_settings_changed(s, "model.rope_scaling_factor"))
        restate(s, "model.seq_len_interpolation_factor", "model.rope_scaling_factor",
                GET("model.rope_scaling_factor"));
    s->read_doubt = false;
    /* A class's default gives way to a scale that is written. */
    const char *scalar = "model.query_pre_attn_scalar";
    if (IS_SET(scalar) && (WRITTEN(scalar) || !WRITTEN("model.softmax_scale")))
        restate(s, "model.softmax_scale", scalar, 1 / sqrt(GET(scalar)));
}
