#include "data/tokenizers/end_tokens.h"

#include <inttypes.h>

#include "base/count.h"
#include "base/random.h"
#include "base/text.h"
#include "data/token_files.h"

enum {
    WINDOW_TOKENS = 8192,
    MOST_WINDOWS = 2048,
    MOST_DOCUMENTS = 256,
    FEWEST_OF_EITHER = 16,
    COMMON_PERCENT = 10, /* Web text spells the token out now and then. */
};

#define ACCEPT " If that is meant, set dataset.allow_eod_mismatch=true."

/* Returns false at a bad token. The run reports it if it gets there, since that update may be
 * skipped. */
static bool read_window(const pt_source *source, int64_t first, int64_t count, int32_t *tokens)
{
    return pt_source_read(source, first, count, tokens, &(pt_error){{0}}) == PT_OK;
}

/* Looks for the end token in windows that cover a small source, and lie evenly over a large one. */
static pt_status check_occurs(const pt_source *source, int64_t n_windows, pt_error *err)
{
    int64_t eod_id = source->config->dataset.eod_id, n_read = 0;
    int64_t step = pt_max(source->n_tokens / n_windows, WINDOW_TOKENS);
    int32_t tokens[WINDOW_TOKENS];
    for (int64_t end = source->n_tokens; end > 0; end -= step) {
        int64_t count = pt_min(end, WINDOW_TOKENS);
        if (!read_window(source, end - count, count, tokens))
            return PT_OK;
        for (int64_t i = 0; i < count; i++)
            if (tokens[i] == eod_id)
                return PT_OK;
        n_read += count;
    }
    return pt_fail(err, PT_ERR_INPUT,
                   "dataset.eod_id is %" PRId64 ", which never occurs in %s%s tokens of \"%s\", so "
                   "masks and resets would find no documents there. Set dataset.eod_id to the "
                   "token that ends them, or tokenise them with one." ACCEPT,
                   eod_id, n_read < source->n_tokens ? "a sample of " : "the ",
                   pt_text_count(n_read).text, source->path);
}

typedef struct {
    const pt_source_part *part;
    int64_t document;
    int32_t last_token;
} example;

typedef struct {
    int64_t n_seen, n_unmarked, n_cut;
    example unmarked, cut;
} survey;

/* Adds one document to the survey. Some tools put the end token before each document, and some pad
 * with it. Neither counts as inside the document. */
static void look_at(survey *s, const pt_source *source, example e, int64_t pad_id)
{
    int64_t eod_id = source->config->dataset.eod_id, first, end;
    if (pt_token_files_find_bounds(e.part, e.document, &first, &end, &(pt_error){{0}}) != PT_OK)
        return;
    int64_t count = pt_min(end - first, WINDOW_TOKENS), low = 0, high = count;
    int32_t tokens[WINDOW_TOKENS], first_token;
    if (count <= 0 || !read_window(source, e.part->first_token + end - count, count, tokens) ||
        !read_window(source, e.part->first_token + first, 1, &first_token))
        return;
    if (pad_id < 0 && count > 1 && tokens[count - 1] == tokens[count - 2])
        pad_id = tokens[count - 1]; /* No tokenizer may have named the pad token. */
    bool is_marked = first_token == eod_id, is_cut = false;
    for (; high > 0 && (tokens[high - 1] == eod_id || tokens[high - 1] == pad_id); high--)
        is_marked |= tokens[high - 1] == eod_id;
    while (low < high && tokens[low] == eod_id)
        low++;
    if (low == high)
        return;
    for (int64_t i = low; i < high; i++)
        is_cut |= tokens[i] == eod_id;
    e.last_token = tokens[high - 1];
    s->n_seen++;
    if (!is_marked && s->n_unmarked++ == 0)
        s->unmarked = e;
    if (is_cut && s->n_cut++ == 0)
        s->cut = e;
}

/* A pair of one document is only a run of tokens, and says nothing about where documents end. */
static int64_t documents_in(const pt_source_part *part)
{
    return part->format == PT_PAIR_PART && part->n_documents > 1 ? part->n_documents : 0;
}

/* Surveys one document from each of `n_wanted` equal stretches. Its place there is random, since
 * even steps could keep hitting one kind in data that alternates. */
static survey survey_documents(const pt_source *source, int64_t n_wanted, int64_t pad_id)
{
    survey s = {0};
    int64_t total = 0, before = 0;
    for (int64_t i = 0; i < source->n_parts; i++)
        total += documents_in(&source->parts[i]);
    const pt_source_part *part = source->parts;
    for (int64_t first = 0, step = pt_ceil_div(total, n_wanted); first < total; first += step) {
        int64_t document = first + (int64_t)(pt_random_at(0, (uint64_t)first) %
                                             (uint64_t)pt_min(step, total - first));
        for (; document >= before + documents_in(part); part++)
            before += documents_in(part);
        look_at(&s, source, (example){.part = part, .document = document - before}, pad_id);
    }
    return s;
}

pt_status pt_end_tokens_check(const pt_source *source, int n_sources, int64_t pad_id, pt_error *err)
{
    const pt_dataset_config *settings = &source->config->dataset;
    if (!source->path || settings->allow_eod_mismatch ||
        !(settings->eod_mask_loss || settings->reset_position_ids ||
          settings->reset_attention_mask))
        return PT_OK;
    survey s =
        survey_documents(source, pt_max(MOST_DOCUMENTS / n_sources, FEWEST_OF_EITHER), pad_id);
    if (s.n_seen == 0)
        return check_occurs(source, pt_max(MOST_WINDOWS / n_sources, FEWEST_OF_EITHER), err);
    if (100 * s.n_cut >= COMMON_PERCENT * s.n_seen)
        return pt_fail(err, PT_ERR_INPUT,
                       "dataset.eod_id is %" PRId64 ", which stands inside %" PRId64 " of %" PRId64
                       " documents that were looked at, such as document %" PRId64
                       " of \"%s\", so masks and resets would cut them apart. A chat model's "
                       "eos_token ends each turn, and would part answers from their questions. "
                       "Tokenise with another --eod, and set dataset.eod_id to that." ACCEPT,
                       settings->eod_id, s.n_cut, s.n_seen, s.cut.document, s.cut.part->file.path);
    if (2 * s.n_unmarked <= s.n_seen)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "dataset.eod_id is %" PRId64 ", but it does not end %" PRId64 " of %" PRId64
                   " documents that were looked at, so masks and resets would miss them. Document "
                   "%" PRId64 " of \"%s\" ends with token %" PRId32 ". Set dataset.eod_id to the "
                   "token that ends them, or tokenise them with one." ACCEPT,
                   settings->eod_id, s.n_unmarked, s.n_seen, s.unmarked.document,
                   s.unmarked.part->file.path, s.unmarked.last_token);
}
