#include "checkpoint/foreign/hf_match.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/foreign/hf_folder.h"

#define FP8_CODES "F8_E4M3"

static int by_bare_name(const void *left, const void *right)
{
    return strcmp(((const pt_hf_entry *)left)->bare_name, ((const pt_hf_entry *)right)->bare_name);
}

static pt_status read_quantisation(pt_hf_match *m, pt_error *err)
{
    const char *path = pt_arena_printf(m->arena, "%s/config.json", m->folder);
    pt_mapping text;
    PT_TRY(pt_file_map(&text, path, err));
    json_error_t fault;
    json_t *root = pt_json_parse(text.data, (size_t)text.bytes, JSON_DECODE_INT_AS_REAL, &fault);
    pt_file_unmap(&text);
    const char *refusal =
        root ? pt_quantisation_read(&m->quantisation, m->arena, root) : fault.text;
    json_decref(root);
    return refusal ? pt_fail(err, PT_ERR_INPUT, "\"%s\": %s", path, refusal) : PT_OK;
}

pt_status pt_hf_match_list(pt_hf_match *out, pt_arena *arena, const pt_family *family,
                           pt_stored_tensors list, pt_error *err)
{
    pt_hf_match m = {.arena = arena, .entries = PT_NEW(arena, pt_hf_entry, (size_t)list.count)};
    for (int64_t i = 0; i < list.count; i++) {
        const char *name = pt_hf_names_bare(arena, list.tensors[i].name);
        if (pt_hf_names_is_foreign(family, name))
            continue;
        m.entries[m.n_entries++] = (pt_hf_entry){.bare_name = name, .stored = &list.tensors[i]};
    }
    qsort(m.entries, (size_t)m.n_entries, sizeof *m.entries, by_bare_name);
    for (int64_t i = 1; i < m.n_entries; i++) {
        const pt_stored_tensor *a = m.entries[i - 1].stored, *b = m.entries[i].stored;
        if (by_bare_name(&m.entries[i - 1], &m.entries[i]) == 0)
            return pt_fail(err, PT_ERR_INPUT,
                           "one tensor is stored twice, as \"%s\" in \"%s\" and as \"%s\" in "
                           "\"%s\". Remove one of them.",
                           a->name, a->path, b->name, b->path);
    }
    *out = m;
    return PT_OK;
}

pt_status pt_hf_match_open(pt_hf_match *out, pt_arena *arena, const pt_family *family,
                           const char *folder, pt_error *err)
{
    if (!pt_file_exists(pt_arena_printf(arena, "%s/.", folder)) && pt_file_exists(folder))
        return pt_fail(err, PT_ERR_INPUT,
                       "\"%s\" is a file, and a run needs the folder that holds the model's "
                       "weights. " PT_HF_SEEDED_ADVICE,
                       folder);
    pt_stored_tensors list = {0};
    PT_TRY(pt_hf_folder_list(&list, arena, folder, err));
    PT_TRY(pt_hf_match_list(out, arena, family, list, err));
    out->folder = folder;
    bool has_codes = false;
    for (int64_t i = 0; i < out->n_entries; i++)
        has_codes |= !out->entries[i].stored->readable;
    if (has_codes && pt_file_exists(pt_arena_printf(arena, "%s/config.json", folder)))
        PT_TRY(read_quantisation(out, err));
    return PT_OK;
}

void pt_hf_match_note(pt_hf_match *m, pt_hf_fault kind, const char *format, ...)
{
    if (m->faults[kind].count++ > 0)
        return;
    va_list args;
    va_start(args, format);
    m->faults[kind].first = pt_arena_vprintf(m->arena, format, args);
    va_end(args);
}

static const char *shape_text(pt_arena *arena, int64_t n_dims, const int64_t *shape)
{
    enum { MAX_SHOWN = 8 };
    const char *text = "";
    for (int64_t i = 0; i < pt_min(n_dims, MAX_SHOWN); i++)
        text = pt_arena_printf(arena, "%s%s%" PRId64, text, i ? ", " : "", shape[i]);
    return pt_arena_printf(arena, "[%s%s]", text, n_dims > MAX_SHOWN ? ", ..." : "");
}

static pt_hf_entry *find(const pt_hf_match *m, const char *name, const char *suffix)
{
    pt_hf_entry key = {.bare_name =
                           *suffix ? pt_arena_printf(m->arena, "%s%s", name, suffix) : name};
    return bsearch(&key, m->entries, (size_t)m->n_entries, sizeof key, by_bare_name);
}

bool pt_hf_match_has(const pt_hf_match *m, const char *name)
{
    return find(m, name, "") || find(m, name, "_blocks");
}

/* What a stored tensor has to be. */
typedef struct {
    const char *suffix; /* It follows the part's name. */
    const char *codes;  /* The type of its one-byte codes, or NULL for floats. */
    int n_dims;
    int64_t shape[4];
} wanted;

static wanted as_part(const pt_hf_part *part)
{
    wanted w = {.suffix = "", .n_dims = part->n_dims};
    memcpy(w.shape, part->shape, sizeof part->shape);
    return w;
}

static void note_missing(pt_hf_match *m, const char *name, const wanted *w)
{
    pt_hf_match_note(m, PT_HF_MISSING, "tensor \"%s%s\" of shape %s is missing", name, w->suffix,
                     shape_text(m->arena, w->n_dims, w->shape));
}

void pt_hf_match_note_missing(pt_hf_match *m, const pt_hf_part *part)
{
    wanted w = as_part(part);
    note_missing(m, part->name, &w);
}

/* The header's reader has checked the sizes only of floats. */
static void check_codes(pt_hf_match *m, const pt_stored_tensor *stored, const char *codes)
{
    int64_t count = 1;
    for (int64_t i = 0; i < stored->n_dims; i++)
        count *= stored->shape[i];
    if (strcmp(stored->dtype_name, codes) != 0)
        pt_hf_match_note(m, PT_HF_UNREADABLE, "tensor \"%s\" is %s, but its codes must be %s",
                         stored->name, stored->dtype_name, codes);
    else if (stored->bytes != count)
        pt_hf_match_note(m, PT_HF_UNREADABLE, "tensor \"%s\" has %s bytes for %s elements of %s",
                         stored->name, pt_text_count(stored->bytes).text, pt_text_count(count).text,
                         codes);
}

static const pt_stored_tensor *take(pt_hf_match *m, const char *name, wanted w)
{
    pt_hf_entry *found = find(m, name, w.suffix);
    if (!found) {
        note_missing(m, name, &w);
        return NULL;
    }
    found->is_used = true;
    const pt_stored_tensor *stored = found->stored;
    if (w.codes)
        check_codes(m, stored, w.codes);
    else if (!stored->readable)
        pt_hf_match_note(m, PT_HF_UNREADABLE,
                         "tensor \"%s\" is %s, but only F32, BF16 and F16 can be read, and the "
                         "matrices that a " PT_QUANTISATION_FIELD " describes",
                         stored->name, stored->dtype_name);
    if (stored->n_dims != w.n_dims ||
        memcmp(stored->shape, w.shape, (size_t)w.n_dims * sizeof *w.shape) != 0)
        pt_hf_match_note(m, PT_HF_MISSHAPEN, "tensor \"%s\" has shape %s, but the model needs %s",
                         stored->name, shape_text(m->arena, stored->n_dims, stored->shape),
                         shape_text(m->arena, w.n_dims, w.shape));
    return stored;
}

static pt_hf_stored take_fp8(pt_hf_match *m, const pt_hf_part *part)
{
    wanted codes = as_part(part), scales = codes;
    codes.codes = FP8_CODES;
    scales.suffix = PT_HF_FP8_SCALES;
    scales.shape[part->n_dims - 2] = pt_ceil_div(part->rows, m->quantisation.block_rows);
    scales.shape[part->n_dims - 1] = pt_ceil_div(part->cols, m->quantisation.block_cols);
    return (pt_hf_stored){.values = take(m, part->name, codes),
                          .scales = take(m, part->name, scales),
                          .quantisation = m->quantisation};
}

static pt_hf_stored take_mxfp4(pt_hf_match *m, const pt_hf_part *part)
{
    if (part->cols % PT_MXFP4_BLOCK != 0)
        pt_hf_match_note(m, PT_HF_MISSHAPEN,
                         "tensor \"%s_blocks\" has blocks of %d inputs, but the model has %" PRId64,
                         part->name, PT_MXFP4_BLOCK, part->cols);
    wanted codes = {
        .suffix = "_blocks",
        .codes = "U8",
        .n_dims = 4,
        .shape = {part->n_matrices, part->rows, part->cols / PT_MXFP4_BLOCK, PT_MXFP4_BLOCK / 2}};
    wanted scales = codes;
    scales.suffix = "_scales";
    scales.n_dims = 3;
    return (pt_hf_stored){.values = take(m, part->name, codes),
                          .scales = take(m, part->name, scales),
                          .quantisation = m->quantisation};
}

pt_hf_stored pt_hf_match_take(pt_hf_match *m, const pt_hf_part *part)
{
    const pt_hf_entry *found = find(m, part->name, "");
    pt_quantisation_method method = m->quantisation.method;
    if (!found && method == PT_MXFP4 && part->n_dims == 3 && pt_hf_match_has(m, part->name))
        return take_mxfp4(m, part);
    if (!found)
        return (pt_hf_stored){0};
    bool is_matrix = part->n_dims >= 2 && part->shape[part->n_dims - 1] == part->cols;
    if (method == PT_FP8_BLOCKS && is_matrix && !part->transposed && !found->stored->readable)
        return take_fp8(m, part);
    return (pt_hf_stored){.values = take(m, part->name, as_part(part))};
}

void pt_hf_match_note_extras(pt_hf_match *m)
{
    for (int64_t i = 0; i < m->n_entries; i++) {
        const pt_stored_tensor *stored = m->entries[i].stored;
        /* transformers stores empty matrices for a model with no shared expert. */
        if (!m->entries[i].is_used && stored->bytes > 0)
            pt_hf_match_note(m, PT_HF_EXTRA,
                             "tensor \"%s\" of shape %s is extra: the model has no place for it",
                             stored->name, shape_text(m->arena, stored->n_dims, stored->shape));
    }
}

const char *pt_hf_match_faults(const pt_hf_match *m)
{
    const char *text = "";
    for (int kind = 0; kind < PT_HF_FAULT_COUNT; kind++) {
        int64_t count = m->faults[kind].count;
        if (count > 0)
            text = pt_arena_printf(m->arena, "%s\n  %s", text, m->faults[kind].first);
        if (count > 1)
            text = pt_arena_printf(m->arena, "%s (and %s more like it)", text,
                                   pt_text_count(count - 1).text);
    }
    return text;
}

pt_status pt_hf_match_report(const pt_hf_match *m, pt_error *err)
{
    const char *text = pt_hf_match_faults(m);
    if (!text[0])
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "the weights in \"%s\" do not fit the model that its config.json describes:%s\n"
                   "Use the config.json and the weights of one causal language model.",
                   m->folder, text);
}
