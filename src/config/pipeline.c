/* Divides the layers among the chunks of the pipeline. */
#include "config/pipeline.h"

#include <string.h>

#include "config/mesh_keys.h"

static bool pattern_has_bars(pt_settings *s)
{
    const pt_value *pattern = pt_settings_read(s, PATTERN_KEY);
    return pattern->set && pattern->written && strchr(pattern->written->text, '|');
}

int pt_pipeline_count_ways(pt_settings *s)
{
    return WRITTEN(LAYOUT_KEY) + pattern_has_bars(s) + (IS_SET(FIRST_KEY) || IS_SET(LAST_KEY)) +
           (ON(EMBEDDING_KEY) || ON(LOSS_KEY));
}

static pt_chunks cut_pattern(pt_settings *s)
{
    pt_value *pattern = pt_settings_at(s, PATTERN_KEY);
    char *plain = PT_NEW(s->arena, char, strlen(pattern->text) + 1), *end = plain;
    pt_chunks chunks = {0};
    for (char *rest = FORMAT("%s", pattern->text); rest;) {
        const char *piece = strsep(&rest, "|");
        *PT_PUSH(s->arena, chunks.layers, chunks.n_chunks) = (int64_t)strlen(piece);
        end = stpcpy(end, piece);
    }
    pattern->text = plain;
    if (!*plain) {
        pattern->in_doubt = s->read_doubt = true;
        pt_settings_report(s, "pattern", PATTERN_KEY, NULL,
                           FORMAT("the pattern %s has no layers", pattern->written->text),
                           "Write a symbol for each layer, such as * or -, between the bars.");
    }
    return chunks;
}

static pt_chunks read_layout(pt_settings *s)
{
    const pt_value *layout = pt_settings_at(s, LAYOUT_KEY);
    pt_chunks chunks = pt_pipeline_parse_layout(s->arena, layout->written);
    if (!chunks.fault)
        return chunks;
    s->read_doubt = true;
    pt_settings_report(
        s, "layout", LAYOUT_KEY, NULL, FORMAT("the layout %s %s", layout->text, chunks.fault),
        "Write E, a t for each layer, and L, with | between chunks, as in Et*3|(tt|)*2,tL; or "
        "a list for each chunk, as in [[embedding, decoder], [decoder, loss]].");
    return (pt_chunks){0};
}

void pt_pipeline_read(pt_settings *s)
{
    s->read_doubt = false;
    pt_chunks chunks = pattern_has_bars(s) ? cut_pattern(s) : (pt_chunks){0};
    if (IS_SET(LAYOUT_KEY))
        chunks = read_layout(s);
    bool in_doubt = pt_pipeline_count_ways(s) > 1 || s->read_doubt;
    pt_value count = {.set = true, .in_doubt = in_doubt, .number = chunks.n_chunks};
    *pt_settings_at(s, "written_chunks") = count;
    count.number = 0;
    for (int c = 0; c < chunks.n_chunks; c++)
        count.number += (double)chunks.layers[c];
    *pt_settings_at(s, "written_layers") = count;
    count.number = (double)chunks.n_depths;
    *pt_settings_at(s, "written_depths") = count;
    s->written_chunks = chunks.layers;
}

/* Part `i` of `total` in `n` nearly equal parts. The larger ones go to late parts, which hold
 * activations for the shortest time, and so not to the embedding's; but never to the head's. */
static int64_t share(int64_t total, int64_t n, int64_t i, bool ends_in_head)
{
    int64_t turn = !ends_in_head ? n - 1 - i : i == n - 1 ? i : n - 2 - i;
    return total / n + (turn < total % n);
}

/* Stages are evened out before their chunks, as the fullest stage sets the pace. */
const int64_t *pt_pipeline_split(pt_settings *s)
{
    if (s->written_chunks)
        return s->written_chunks;
    int64_t pp = (int64_t)GET(PP_KEY), vpp = (int64_t)GET(VPP_KEY);
    int64_t first = (int64_t)GET_OR(FIRST_KEY, -1), last = (int64_t)GET_OR(LAST_KEY, -1);
    int64_t rest = (int64_t)(GET("counted_layers") - GET("end_layers"));
    int64_t n_others = pp - (int64_t)GET("end_stages");
    int64_t *layers = PT_NEW(s->arena, int64_t, pp * vpp);
    for (int64_t stage = 0; stage < pp; stage++) {
        int64_t held = stage == 0 && first >= 0 ? first
                       : stage == pp - 1 && last >= 0
                           ? last
                           : share(rest, n_others, stage - (first >= 0), last < 0);
        for (int64_t v = 0; v < vpp; v++)
            layers[v * pp + stage] = share(held, vpp, v, stage == pp - 1);
    }
    layers[0] -= ON(EMBEDDING_KEY);
    layers[pp * vpp - 1] -= ON(LOSS_KEY);
    return layers;
}
