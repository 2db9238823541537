#include "checkpoint/foreign/hf_weights.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/text.h"
#include "checkpoint/foreign/hf_folder.h"
#include "checkpoint/foreign/hf_names.h"
#include "families/registry.h"

/* An origin says where a tensor's elements are stored. They form one run of parts, or a run for
 * each expert if the experts are stored one by one. */
typedef struct {
    int n_parts;
    pt_hf_part parts[PT_MAX_SEGMENTS];
    int64_t n_runs, run_count;
    const pt_stored_tensor **stored;   /* Shape: (runs, parts). */
    const pt_stored_tensor *tied_head; /* Unless NULL, this copy must be equal. */
} origin;

struct pt_hf_weights {
    pt_arena arena;
    origin *origins;
};

typedef struct {
    const char *bare_name;
    const pt_stored_tensor *stored;
    bool used;
} entry;

typedef enum { MISSING, EXTRA, MISSHAPEN, UNREADABLE, FAULT_COUNT } fault;

/* The state of matching the folder's tensors with ours. */
typedef struct {
    pt_arena *arena;
    const pt_family *family;
    entry *entries; /* They are sorted by bare name. */
    int64_t n_entries;
    struct {
        const char *first;
        int64_t count;
    } faults[FAULT_COUNT];
} matching;

static int by_bare_name(const void *left, const void *right)
{
    return strcmp(((const entry *)left)->bare_name, ((const entry *)right)->bare_name);
}

static bool is_left_out(const matching *m, const pt_model_config *model, const char *name)
{
    int64_t beyond = pt_hf_names_layer(m->family, name) - model->num_layers;
    return pt_hf_names_is_stale(name) || (beyond >= 0 && beyond < model->n_unused_layers);
}

static pt_status list_entries(matching *m, const pt_model_config *model, const char *folder,
                              pt_error *err)
{
    pt_stored_tensors list = {0};
    PT_TRY(pt_hf_folder_list(&list, m->arena, folder, err));
    m->entries = PT_NEW(m->arena, entry, (size_t)list.count);
    for (int64_t i = 0; i < list.count; i++) {
        const char *name = pt_hf_names_bare(m->arena, list.tensors[i].name);
        if (!is_left_out(m, model, name))
            m->entries[m->n_entries++] = (entry){.bare_name = name, .stored = &list.tensors[i]};
    }
    qsort(m->entries, (size_t)m->n_entries, sizeof(entry), by_bare_name);
    for (int64_t i = 1; i < m->n_entries; i++) {
        const pt_stored_tensor *a = m->entries[i - 1].stored, *b = m->entries[i].stored;
        if (by_bare_name(&m->entries[i - 1], &m->entries[i]) == 0)
            return pt_fail(err, PT_ERR_INPUT,
                           "one tensor is stored twice, as \"%s\" in \"%s\" and as \"%s\" in "
                           "\"%s\". Remove one of them.",
                           a->name, a->path, b->name, b->path);
    }
    return PT_OK;
}

PT_PRINTF(3) static void note(matching *m, fault kind, const char *format, ...)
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

static entry *find(const matching *m, const char *name)
{
    return bsearch(&(entry){.bare_name = name}, m->entries, (size_t)m->n_entries, sizeof(entry),
                   by_bare_name);
}

/* Takes the tensor stored as `name`, if there is one, and notes whether it can serve as `part`. */
static const pt_stored_tensor *take(matching *m, const char *name, const pt_hf_part *part)
{
    entry *found = find(m, name);
    if (!found)
        return NULL;
    found->used = true;
    const pt_stored_tensor *stored = found->stored;
    if (!stored->readable)
        note(m, UNREADABLE, "tensor \"%s\" is %s, but only F32, BF16 and F16 can be read",
             stored->name, stored->dtype_name);
    if (stored->n_dims != part->n_dims ||
        memcmp(stored->shape, part->shape, (size_t)part->n_dims * sizeof *part->shape) != 0)
        note(m, MISSHAPEN, "tensor \"%s\" has shape %s, but the model needs %s", stored->name,
             shape_text(m->arena, stored->n_dims, stored->shape),
             shape_text(m->arena, part->n_dims, part->shape));
    return stored;
}

static const pt_stored_tensor *match_part(matching *m, origin *out, const pt_model_config *model,
                                          const pt_hf_part *part)
{
    const pt_stored_tensor *stored = take(m, part->name, part);
    if (model->share_embeddings_and_output_weights &&
        strcmp(part->name, pt_hf_names_embedding(m->arena, m->family)) == 0) {
        /* A file may store a tied tensor under either of its names, or under both. */
        const pt_stored_tensor *head = take(m, PT_HF_HEAD, part);
        if (stored)
            out->tied_head = head;
        else
            stored = head;
    }
    if (!stored)
        note(m, MISSING, "tensor \"%s\" of shape %s is missing", part->name,
             shape_text(m->arena, part->n_dims, part->shape));
    return stored;
}

static void match_tensor(matching *m, origin *out, const pt_model_config *model,
                         const pt_tensor *tensor)
{
    out->parts[0] = pt_hf_names_fused_experts(m->arena, tensor);
    bool fused = out->parts[0].name && find(m, out->parts[0].name);
    out->n_runs = fused ? 1 : pt_max(tensor->n_experts, 1);
    out->run_count = pt_tensor_count(tensor) / out->n_runs;
    out->stored = PT_NEW(m->arena, const pt_stored_tensor *, (size_t)out->n_runs *PT_MAX_SEGMENTS);
    for (int64_t run = 0; run < out->n_runs; run++) {
        out->n_parts = fused ? 1 : pt_hf_names_parts(out->parts, m->arena, m->family, tensor, run);
        for (int i = 0; i < out->n_parts; i++)
            out->stored[run * out->n_parts + i] = match_part(m, out, model, &out->parts[i]);
    }
    if (out->n_parts == 0)
        note(m, MISSING, "this family of models has nothing to fill \"%s\"", tensor->name);
}

static pt_status report_faults(const matching *m, const char *folder, pt_error *err)
{
    const char *text = "";
    for (int kind = 0; kind < FAULT_COUNT; kind++) {
        int64_t count = m->faults[kind].count;
        if (count > 0)
            text = pt_arena_printf(m->arena, "%s\n  %s", text, m->faults[kind].first);
        if (count > 1)
            text = pt_arena_printf(m->arena, "%s (and %s more like it)", text,
                                   pt_text_count(count - 1).text);
    }
    if (!text[0])
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "the weights in \"%s\" do not fit the model that its config.json describes:%s\n"
                   "Use the config.json and the unquantised weights of one causal language model.",
                   folder, text);
}

static pt_status match_all(pt_hf_weights *weights, const pt_config *config,
                           const pt_tensor *tensors, int n_tensors, pt_error *err)
{
    const char *folder = config->checkpoint.pretrained_checkpoint;
    matching m = {.arena = &weights->arena, .family = pt_family_find(config->model.family)};
    PT_TRY(list_entries(&m, &config->model, folder, err));
    weights->origins = PT_NEW(m.arena, origin, (size_t)n_tensors);
    for (int i = 0; i < n_tensors; i++)
        match_tensor(&m, &weights->origins[i], &config->model, &tensors[i]);
    for (int64_t i = 0; i < m.n_entries; i++) {
        const pt_stored_tensor *stored = m.entries[i].stored;
        /* transformers stores empty matrices for a model with no shared expert. */
        if (!m.entries[i].used && stored->bytes > 0)
            note(&m, EXTRA, "tensor \"%s\" of shape %s is extra: the model has no place for it",
                 stored->name, shape_text(m.arena, stored->n_dims, stored->shape));
    }
    return report_faults(&m, folder, err);
}

pt_status pt_hf_weights_open(pt_hf_weights **out, const pt_config *config, const pt_tensor *tensors,
                             int n_tensors, pt_error *err)
{
    pt_arena arena = {0};
    pt_hf_weights *weights = PT_NEW(&arena, pt_hf_weights, 1);
    weights->arena = arena;
    pt_status status = match_all(weights, config, tensors, n_tensors, err);
    if (status == PT_OK)
        *out = weights;
    else
        pt_hf_weights_close(weights);
    return status;
}

void pt_hf_weights_close(pt_hf_weights *weights)
{
    if (!weights)
        return;
    pt_arena arena = weights->arena;
    pt_arena_free(&arena);
}

/* Each rank compares only its own shard, and together the ranks compare the whole tensor. */
static pt_status check_tied_head(const origin *from, int64_t first, int64_t count,
                                 const float *embedding, pt_error *err)
{
    const pt_stored_tensor *head = from->tied_head;
    float values[32768];
    for (int64_t done = 0; done < count; done += PT_LENGTH(values)) {
        int64_t n = pt_min(count - done, PT_LENGTH(values));
        PT_TRY(pt_safetensors_read(head, first + done, n, values, err));
        for (int64_t i = 0; i < n; i++)
            if (values[i] != embedding[done + i] &&
                !(isnan(values[i]) && isnan(embedding[done + i])))
                return pt_fail(err, PT_ERR_INPUT,
                               "tensor \"%s\" in \"%s\" differs from \"%s\" in row %s, although "
                               "the model ties them. To train both, set \"tie_word_embeddings\" to "
                               "false in config.json.",
                               head->name, head->path, from->stored[0]->name,
                               pt_text_count((first + done + i) / head->shape[1]).text);
    }
    return PT_OK;
}

pt_status pt_hf_weights_read(const pt_hf_weights *weights, int tensor, int64_t first, int64_t count,
                             float *values, pt_error *err)
{
    const origin *from = &weights->origins[tensor];
    assert(first >= 0 && first + count <= from->n_runs * from->run_count);
    int64_t run = first / from->run_count, start = run * from->run_count;
    for (int64_t i = run * from->n_parts; start < first + count; i++) {
        const pt_hf_part *part = &from->parts[i % from->n_parts];
        int64_t begin = pt_max(first, start);
        int64_t n = pt_min(first + count, start + part->count) - begin;
        if (n > 0)
            PT_TRY((part->transposed ? pt_safetensors_read_transposed : pt_safetensors_read)(
                from->stored[i], begin - start, n, values + (begin - first), err));
        start += part->count;
    }
    return from->tied_head ? check_tied_head(from, first, count, values, err) : PT_OK;
}
