#include "data/continuation.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "base/text.h"
#include "data/overlap.h"
#include "data/shuffle.h"

enum { NONE = -1 };

typedef struct {
    pt_arena *arena;
    const pt_data_history *past, *wanted;
    pt_continuation out;
    int64_t *positions; /* The samples that each source of out.history has given. */
    int *forerunners;   /* For each wanted source, the past one that it stands for, or NONE. */
    bool *is_claimed;   /* For each past source, whether it is some wanted source's forerunner. */
} work;

static void find_positions(work *w, int64_t consumed_samples)
{
    const pt_data_history *past = w->past;
    for (int b = 0; b < past->n_blends; b++) {
        const pt_blend_phase *blend = &past->blends[b];
        int64_t end = b + 1 < past->n_blends ? blend[1].first_sample : consumed_samples;
        for (int i = 0; i < blend->count; i++)
            w->positions[blend->terms[i].source] = pt_blend_phase_position(blend, i, end);
    }
}

static bool trains(const pt_source_cut *source)
{
    return source->bounds[PT_VALID] > 0;
}

static bool has_same_content(const pt_source_cut *a, const pt_source_cut *b)
{
    return a->content.whole == b->content.whole;
}

static bool has_same_path(const pt_source_cut *a, const pt_source_cut *b)
{
    return a->path && b->path && strcmp(a->path, b->path) == 0;
}

static bool has_same_content_and_path(const pt_source_cut *a, const pt_source_cut *b)
{
    return has_same_content(a, b) && has_same_path(a, b);
}

typedef bool likeness(const pt_source_cut *, const pt_source_cut *);

static void try_to_claim(work *w, int wanted, int past, likeness *is_like)
{
    const pt_source_cut *now = &w->wanted->sources[wanted], *before = &w->past->sources[past];
    if (w->is_claimed[past] || trains(now) != trains(before) || !is_like(now, before))
        return;
    w->forerunners[wanted] = past;
    w->is_claimed[past] = true;
}

/* Matches each wanted source with a past one. Content counts before paths, so that data may move. A
 * blend may name one corpus twice, and those two are told apart by their places in it. */
static void find_forerunners(work *w)
{
    static likeness *const likenesses[] = {has_same_content_and_path, has_same_content,
                                           has_same_path};
    for (int i = 0; i < w->wanted->n_sources; i++)
        w->forerunners[i] = NONE;
    const pt_blend_phase *last = &w->past->blends[w->past->n_blends - 1];
    const pt_blend_phase *next = w->wanted->blends;
    for (int i = 0; i < pt_min(last->count, next->count); i++)
        try_to_claim(w, (int)next->terms[i].source, (int)last->terms[i].source, has_same_content);
    for (int k = 0; k < PT_LENGTH(likenesses); k++)
        for (int i = 0; i < w->wanted->n_sources; i++)
            for (int past = w->past->n_sources - 1; past >= 0 && w->forerunners[i] == NONE; past--)
                try_to_claim(w, i, past, likenesses[k]);
}

static const char *files_in(pt_arena *arena, const pt_source_cut *source)
{
    return pt_arena_printf(
        arena, "%s tokens in %s file%s", pt_text_count(source->content.n_tokens).text,
        pt_text_count(source->content.n_files).text, source->content.n_files == 1 ? "" : "s");
}

/* Explains why two versions of a source do not give the same samples in the same order; or returns
 * NULL. */
static const char *difference(pt_arena *arena, const pt_source_cut *before,
                              const pt_source_cut *now)
{
    if (!has_same_content(before, now))
        return pt_arena_printf(arena,
                               "its files were added to, removed, renamed or replaced (it had %s, "
                               "and has %s)",
                               files_in(arena, before), files_in(arena, now));
    if (before->bounds[PT_VALID] != now->bounds[PT_VALID])
        return pt_arena_printf(arena,
                               "dataset.split gave training %s of its tokens and gives it %s",
                               pt_text_count(before->bounds[PT_VALID]).text,
                               pt_text_count(now->bounds[PT_VALID]).text);
    if (before->seq_length != now->seq_length)
        return pt_arena_printf(arena, "dataset.seq_length was %" PRId64 " and is %" PRId64,
                               before->seq_length, now->seq_length);
    return pt_shuffle_change(arena, (pt_shuffling){.is_on = before->shuffle, .seed = before->seed},
                             (pt_shuffling){.is_on = now->shuffle, .seed = now->seed});
}

static bool is_related(const pt_source_cut *before, const pt_source_cut *now)
{
    return before->content.n_tokens == now->content.n_tokens ||
           pt_overlap_find((pt_overlap_side){.sources = &before, .count = 1},
                           (pt_overlap_side){.sources = &now, .count = 1}, true)
               .a;
}

/* The position in a changed source: the same epoch, and as many tokens into it. That is exact for a
 * file that was mended in place, and without shuffling for one that has grown or has another
 * sequence length. */
static int64_t nearest_position(const pt_source_cut *before, int64_t position,
                                const pt_source_cut *now)
{
    int64_t n_before = pt_source_cut_samples(before, PT_TRAIN);
    int64_t n_now = pt_source_cut_samples(now, PT_TRAIN);
    if (position == 0 || n_before == 0 || !is_related(before, now))
        return 0;
    int64_t epoch = (position - 1) / n_before;
    int64_t n_tokens = (position - epoch * n_before) * before->seq_length;
    return (int64_t)fmin((double)epoch * (double)n_now, 0x1p55) +
           pt_min(pt_ceil_div(n_tokens, now->seq_length), n_now);
}

static void place_source(work *w, int index)
{
    pt_data_history *h = &w->out.history;
    const pt_source_cut *now = &w->wanted->sources[index];
    int past = w->forerunners[index];
    const pt_source_cut *before = past == NONE ? NULL : &w->past->sources[past];
    const char *change = before ? difference(w->arena, before, now) : NULL;
    int place = before && !change ? past : h->n_sources++;
    w->out.places[index] = place;
    h->sources[place] = *now;
    if (!before)
        return;
    h->sources[place].stream = before->stream;
    if (!change)
        return;
    w->positions[place] = nearest_position(before, w->positions[past], now);
    if (w->positions[past] > 0 && now->path && !w->out.harm)
        w->out.harm = pt_arena_printf(
            w->arena, "samples of \"%s\" would repeat or be missed, since %s", now->path, change);
}

/* Describes data that a new source shares with a past one; or returns NULL. Only new sources are
 * checked, so a change that was accepted once stays accepted. */
static const char *find_overlap(const work *w)
{
    const pt_data_history *h = &w->out.history;
    const pt_source_cut **all = PT_NEW(w->arena, const pt_source_cut *, h->n_sources);
    int n_past = w->past->n_sources;
    pt_overlap_side held_out = {.sources = all, .count = n_past, .is_held_out = true};
    pt_overlap_side added = {.sources = all + n_past, .count = h->n_sources - n_past};
    pt_overlap_side trained = {.sources = PT_NEW(w->arena, const pt_source_cut *, n_past)};
    for (int i = 0; i < h->n_sources; i++) {
        all[i] = &h->sources[i];
        if (i < n_past && w->positions[i] > 0)
            trained.sources[trained.count++] = all[i];
    }
    pt_overlap found = pt_overlap_find(held_out, added, true);
    if (found.a)
        return pt_arena_printf(w->arena, "\"%s\" would train on data that was held out in \"%s\"",
                               found.b->path, found.a->path);
    found = pt_overlap_find(trained, added, true);
    if (found.a)
        return pt_arena_printf(w->arena, "\"%s\" would repeat data that the run read in \"%s\"",
                               found.b->path, found.a->path);
    added.is_held_out = true;
    found = pt_overlap_find(trained, added, true);
    return found.a ? pt_arena_printf(w->arena,
                                     "\"%s\" would hold out data that was for training in \"%s\"",
                                     found.b->path, found.a->path)
                   : NULL;
}

static bool is_mock(const pt_data_history *history)
{
    return !history->sources[history->blends[history->n_blends - 1].terms->source].path;
}

static bool is_same_blend(const pt_blend_phase *a, const pt_blend_phase *b)
{
    bool is_same = a->count == b->count && a->is_by_size == b->is_by_size;
    for (int i = 0; i < a->count && is_same; i++)
        is_same =
            a->terms[i].source == b->terms[i].source && a->terms[i].weight == b->terms[i].weight;
    return is_same;
}

static void add_blend(work *w, int64_t consumed_samples)
{
    pt_data_history *h = &w->out.history;
    pt_blend_phase blend = *w->wanted->blends;
    blend.first_sample = consumed_samples;
    blend.terms = PT_NEW(w->arena, pt_blend_term, blend.count);
    for (int i = 0; i < blend.count; i++) {
        pt_blend_term term = w->wanted->blends->terms[i];
        int source = w->out.places[term.source];
        blend.terms[i] = (pt_blend_term){
            .source = source, .weight = term.weight, .position = w->positions[source]};
    }
    if (is_same_blend(&blend, &h->blends[h->n_blends - 1]))
        return;
    pt_blend_phase_weigh(&blend, w->arena);
    h->blends[h->n_blends++] = blend;
}

/* A copy of an array with room for more. */
#define ROOMY_COPY(arena, items, count, more)                                                      \
    memcpy(pt_arena_alloc(arena, (size_t)(count) + (more), sizeof *(items)), items,                \
           (size_t)(count) * sizeof *(items))

pt_continuation pt_continuation_of(pt_arena *arena, const pt_data_history *past,
                                   const pt_data_history *wanted, pt_batch_phase reached)
{
    work w = {.arena = arena,
              .past = past,
              .wanted = wanted,
              .out = {.history = *past, .places = PT_NEW(arena, int, wanted->n_sources)},
              .positions = PT_NEW(arena, int64_t, past->n_sources + wanted->n_sources),
              .forerunners = PT_NEW(arena, int, wanted->n_sources),
              .is_claimed = PT_NEW(arena, bool, past->n_sources)};
    pt_data_history *h = &w.out.history;
    h->sources = ROOMY_COPY(arena, past->sources, past->n_sources, wanted->n_sources);
    h->blends = ROOMY_COPY(arena, past->blends, past->n_blends, 1);

    if (is_mock(past) != is_mock(wanted))
        w.out.harm = is_mock(wanted) ? "a run on real data would go on with mock data"
                                     : "a run on mock data would go on with real data";
    find_positions(&w, reached.consumed_samples);
    find_forerunners(&w);
    for (int i = 0; i < wanted->n_sources; i++)
        place_source(&w, i);
    if (!w.out.harm)
        w.out.harm = find_overlap(&w);
    add_blend(&w, reached.consumed_samples);
    return w.out;
}
