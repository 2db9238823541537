#include "data/recall.h"

#include <string.h>

#include "base/text.h"

const pt_config *pt_recall_config(pt_arena *arena, const pt_config *config)
{
    pt_config *lenient = PT_NEW(arena, pt_config, 1);
    *lenient = *config;
    lenient->dataset.byte_tokens = true;
    lenient->validation.eval_iters = 0;
    return lenient;
}

static bool begins_with(const pt_source_part *part, pt_file_fingerprint has,
                        pt_file_fingerprint sought)
{
    if (has.n_tokens <= sought.n_tokens)
        return has.whole == sought.whole;
    pt_file file;
    pt_error unused;
    if (pt_file_reopen(&file, part->file.path, part->file.bytes, &unused) != PT_OK)
        return false;
    file.bytes = part->header_bytes + sought.n_tokens * part->type.bytes;
    pt_status status =
        pt_fingerprint_file(&has, &file, part->header_bytes, sought.n_tokens, &unused);
    pt_file_close(&file);
    return status == PT_OK && has.whole == sought.whole;
}

/* Returns the index of the part with that fingerprint, or -1. The search begins at `guess`, since
 * files mostly keep their order. */
static int64_t find_part(const pt_source *source, pt_file_fingerprint sought, int64_t guess)
{
    for (int64_t k = 0; k < source->n_parts; k++) {
        int64_t i = (guess + k) % source->n_parts;
        pt_file_fingerprint has = source->content.files[i];
        /* The hash of a short file's start covers the whole file. */
        bool is_short = sought.n_tokens < PT_FINGERPRINT_START_BYTES;
        if ((has.start == sought.start || (is_short && k == 0)) &&
            begins_with(&source->parts[i], has, sought))
            return i;
    }
    return -1;
}

/* Fills in the parts that are still missing, and returns how many remain so. */
static int64_t take_parts(pt_source *out, const pt_source *from)
{
    int64_t n_missing = 0;
    for (int64_t i = 0, first_token = 0; i < out->n_parts; i++) {
        pt_file_fingerprint sought = out->content.files[i];
        pt_source_part *part = &out->parts[i];
        int64_t found = part->file.path ? -1 : find_part(from, sought, i);
        if (found >= 0) {
            *part = from->parts[found];
            part->first_token = first_token;
            part->n_tokens = sought.n_tokens;
        }
        n_missing += !part->file.path;
        first_token += sought.n_tokens;
    }
    return n_missing;
}

static const pt_source *same_source(const pt_source_cut *past, const pt_source *open, int count)
{
    const pt_source *found = NULL;
    for (const pt_source *s = open; s != open + count; s++)
        if (s->path && s->content.whole == past->content.whole &&
            (!found || strcmp(s->path, past->path) == 0))
            found = s;
    return found;
}

pt_status pt_recall_source(const pt_source **out, pt_arena *arena, const pt_source_cut *past,
                           const pt_source *open, int count, pt_error *err)
{
    *out = past->path ? same_source(past, open, count) : NULL;
    if (*out)
        return PT_OK;
    pt_source *source = PT_NEW(arena, pt_source, 1);
    *source = (pt_source){.config = open->config,
                          .path = past->path,
                          .parts = PT_NEW(arena, pt_source_part, past->content.n_files),
                          .n_parts = past->content.n_files,
                          .n_tokens = past->content.n_tokens,
                          .content = past->content};
    *out = source;
    if (!past->path)
        return PT_OK;
    int64_t n_missing = source->n_parts;
    pt_source there;
    if (pt_source_open(&there, arena, pt_recall_config(arena, open->config), past->path,
                       &(pt_source_budget){0}, err) == PT_OK)
        n_missing = take_parts(source, &there);
    for (int i = 0; i < count && n_missing; i++)
        n_missing = take_parts(source, &open[i]);
    if (!n_missing)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "it read \"%s\", of which %s of %s files have changed or gone since. If they "
                   "have moved, name their new place in dataset.data_path.",
                   past->path, pt_text_count(n_missing).text, pt_text_count(source->n_parts).text);
}
