#include "data/overlap.h"

#include <stdlib.h>

#include "base/count.h"

/* Folders of text often hold copies of a licence or a stub. Such copies are tolerated below this
 * share. */
enum { TOLERATED_PERCENT = 1 };

/* Tokens [first, end) of one file. */
typedef struct {
    uint64_t hash, inode;
    int64_t file, first, end;
    const pt_source_cut *source;
} span;

typedef struct {
    span *items;
    int64_t count;
} span_list;

static int64_t add_spans(span_list *list, pt_arena *arena, const pt_source_cut *source,
                         bool is_held_out, bool by_start)
{
    int64_t first = is_held_out ? source->bounds[PT_VALID] : 0;
    int64_t end = source->bounds[is_held_out ? PT_SPLIT_COUNT : PT_VALID];
    for (int64_t i = 0, at = 0; i < source->content.n_files; i++) {
        pt_file_fingerprint file = source->content.files[i];
        span s = {.hash = by_start ? file.start : file.whole,
                  .inode = file.inode,
                  .file = i,
                  .first = pt_max(first - at, 0),
                  .end = pt_min(end - at, file.n_tokens),
                  .source = source};
        if (s.first < s.end)
            *PT_PUSH(arena, list->items, list->count) = s;
        at += file.n_tokens;
    }
    return end - first;
}

static int by_hash(const void *a, const void *b)
{
    uint64_t x = ((const span *)a)->hash, y = ((const span *)b)->hash;
    return (x > y) - (x < y);
}

static int64_t first_with(span_list sorted, uint64_t hash)
{
    int64_t low = 0;
    for (int64_t high = sorted.count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (sorted.items[middle].hash < hash)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

typedef struct {
    span_list sorted;
    bool compares_splits; /* One side is training and the other held out. */
} lookup;

static bool is_cut_alike(const pt_source_cut *a, const pt_source_cut *b)
{
    return a->content.whole == b->content.whole && a->bounds[PT_VALID] == b->bounds[PT_VALID];
}

static const span *find_partner(const lookup *in, span s)
{
    for (int64_t i = first_with(in->sorted, s.hash);
         i < in->sorted.count && in->sorted.items[i].hash == s.hash; i++) {
        const span *other = &in->sorted.items[i];
        if (other->first < s.end && s.first < other->end &&
            !(in->compares_splits && is_cut_alike(other->source, s.source)))
            return other;
    }
    return NULL;
}

static pt_overlap find_in(const lookup *in, span_list spans, int64_t n_tokens)
{
    int64_t n_shared = 0;
    for (int64_t i = 0; i < spans.count; i++) {
        const span *s = &spans.items[i];
        const span *other = find_partner(in, *s);
        if (!other)
            continue;
        n_shared += pt_min(s->end, other->end) - pt_max(s->first, other->first);
        if (!s->source->content.is_text || (s->inode && s->inode == other->inode) ||
            100 * n_shared >= TOLERATED_PERCENT * pt_min(n_tokens, other->source->content.n_tokens))
            return (pt_overlap){.a = other->source, .b = s->source, .file = s->file};
    }
    return (pt_overlap){0};
}

pt_overlap pt_overlap_find(pt_overlap_side a, pt_overlap_side b, bool by_start)
{
    pt_arena arena = {0};
    lookup in = {.compares_splits = a.is_held_out != b.is_held_out};
    for (int i = 0; i < a.count && b.count > 0; i++)
        add_spans(&in.sorted, &arena, a.sources[i], a.is_held_out, by_start);
    if (in.sorted.count > 0)
        qsort(in.sorted.items, (size_t)in.sorted.count, sizeof(span), by_hash);
    pt_overlap found = {0};
    for (int i = 0; i < b.count && in.sorted.count > 0 && !found.b; i++) {
        span_list spans = {0};
        int64_t n_tokens = add_spans(&spans, &arena, b.sources[i], b.is_held_out, by_start);
        found = find_in(&in, spans, n_tokens);
    }
    pt_arena_free(&arena);
    return found;
}
