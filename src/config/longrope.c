#include "config/longrope.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "config/import/importer.h"
#include "config/resolve/formulas.h"
#include "config/yaml/scalar.h"

/* A head has no more pairs than this. */
enum { MOST_FACTORS = PT_WIDEST_HEAD / 2 };

int64_t pt_longrope_read(const char *text, double *factors, int64_t most)
{
    int64_t count = 0;
    for (char *end; text && *text; text = end, count++) {
        double factor = strtod(text, &end);
        if (!(factor >= 1e-9 && factor <= 1e9))
            return -1;
        if (count < most)
            factors[count] = factor;
    }
    return count;
}

double pt_longrope_amplitude(double context, double original_context)
{
    bool is_extended = context > original_context && original_context > 1;
    return is_extended ? sqrt(1 + log(context / original_context) / log(original_context)) : 1;
}

/* Returns NULL unless the node is a list of factors. */
static const char *spell(pt_settings *s, const pt_node *list)
{
    const char *text = NULL;
    for (int i = 0; list->kind == PT_LIST && i < list->count && list->count <= MOST_FACTORS; i++) {
        double factor;
        if (list->items[i].kind != PT_SCALAR || !pt_scalar_number(list->items[i].text, &factor))
            return NULL;
        text = FORMAT("%s%s%s", i ? text : "", i ? " " : "", pt_text_exact(factor).text);
    }
    return pt_longrope_read(text, NULL, 0) > 0 ? text : NULL;
}

static bool lists_agree(pt_settings *s, const char *a, const char *b)
{
    int64_t count = pt_longrope_read(a, NULL, 0);
    double *factors = PT_NEW(s->arena, double, 2 * count);
    pt_longrope_read(a, factors, count);
    bool agree = pt_longrope_read(b, factors + count, count) == count;
    for (int64_t i = 0; agree && i < count; i++)
        agree = fabs(factors[i] / factors[count + i] - 1) <= 1e-6;
    return agree;
}

static void read_written(pt_settings *s, const char *key)
{
    pt_value *value = pt_settings_at(s, key);
    if (!value->written || value->in_doubt)
        return;
    const char *written = spell(s, value->written);
    if (!written) {
        value->in_doubt = true;
        pt_settings_report(s, "bad-value", key, NULL,
                           FORMAT("%s is %s, but takes a list of numbers in [1e-9, 1e9]", key,
                                  pt_tree_text(s->arena, value->written)),
                           "Write one for each pair that RoPE rotates, as in [1, 1.5, 4].");
    } else if (!IS_SET("model.family")) {
        value->text = written;
    } else if (!lists_agree(s, written, value->text)) {
        value->in_doubt = true;
        pt_import_refuse_key(s, key, FORMAT("%s is not the imported model's", key));
    }
}

void pt_longrope_resolve(pt_settings *s)
{
    read_written(s, SHORT_FACTORS_KEY);
    read_written(s, LONG_FACTORS_KEY);
    if (!pt_settings_may_be_set(s, SHORT_FACTORS_KEY) &&
        !pt_settings_may_be_set(s, LONG_FACTORS_KEY))
        return;
    pt_require(s, SHORT_FACTORS_KEY);
    pt_require(s, LONG_FACTORS_KEY);
    DEFAULT(LONGROPE_AMPLITUDE_KEY,
            pt_longrope_amplitude(GET("model.max_position_embeddings"), GET(LONGROPE_CONTEXT_KEY)));
}
