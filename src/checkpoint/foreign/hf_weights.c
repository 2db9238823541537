#include "checkpoint/foreign/hf_weights.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#include "base/count.h"
#include "base/file.h"
#include "base/text.h"
#include "checkpoint/foreign/hf_match.h"
#include "checkpoint/foreign/hf_predictors.h"
#include "families/registry.h"

/* An origin says where a tensor's elements are stored. They form one run of parts, or a run for
 * each expert if the experts are stored one by one. */
typedef struct {
    int n_parts;
    pt_hf_part parts[PT_MAX_SEGMENTS];
    int64_t n_runs, run_count;
    pt_hf_stored *stored;   /* Shape: (runs, parts). NULL if the tensor starts from the seed. */
    pt_hf_stored tied_head; /* If it has values, this copy must be equal. */
} origin;

struct pt_hf_weights {
    pt_arena arena;
    origin *origins;
};

/* The state of matching the folder's tensors with ours. */
typedef struct {
    pt_hf_match match;
    const pt_config *config;
    const pt_family *family;
} matching;

static const char *full_name(const matching *m, const char *name)
{
    return pt_hf_names_after_decoder(m->match.arena, m->family, m->config->model.num_layers, name);
}

static pt_hf_stored match_part(matching *m, origin *out, pt_hf_part *part)
{
    part->name = full_name(m, part->name);
    pt_hf_stored stored = pt_hf_match_take(&m->match, part);
    if (m->config->model.share_embeddings_and_output_weights &&
        strcmp(part->name, pt_hf_names_embedding(m->match.arena, m->family)) == 0) {
        /* A file may store a tied tensor under either of its names, or under both. */
        pt_hf_part head = *part;
        head.name = PT_HF_HEAD;
        *(stored.values ? &out->tied_head : &stored) = pt_hf_match_take(&m->match, &head);
    }
    if (!stored.values)
        pt_hf_match_note_missing(&m->match, part);
    return stored;
}

static void match_tensor(matching *m, origin *out, const pt_tensor *tensor)
{
    pt_arena *arena = m->match.arena;
    pt_hf_names_parts(out->parts, arena, m->family, tensor, 0);
    pt_hf_part fused = pt_hf_names_fused_experts(arena, m->family, tensor);
    /* A family that stacks its experts has a layout of its own under the same name. */
    bool is_fused = fused.name && out->parts[0].n_dims == 2 &&
                    pt_hf_match_has(&m->match, full_name(m, fused.name));
    out->parts[0] = fused;
    out->n_runs = is_fused ? 1 : pt_hf_names_runs(m->family, tensor);
    out->run_count = pt_tensor_count(tensor) / out->n_runs;
    out->stored = PT_NEW(arena, pt_hf_stored, (size_t)out->n_runs * PT_MAX_SEGMENTS);
    for (int64_t run = 0; run < out->n_runs; run++) {
        out->n_parts = is_fused ? 1 : pt_hf_names_parts(out->parts, arena, m->family, tensor, run);
        for (int i = 0; i < out->n_parts; i++)
            out->stored[run * out->n_parts + i] = match_part(m, out, &out->parts[i]);
    }
    if (out->n_parts == 0)
        pt_hf_match_note(&m->match, PT_HF_MISSING,
                         "this family of models has nothing to fill \"%s\"", tensor->name);
}

/* Returns the depth of multi-token prediction that a stored tensor belongs to, or less than 0. */
static int64_t stored_depth(const matching *m, const pt_hf_entry *entry)
{
    return pt_hf_names_stored_depth(m->family, m->config->model.num_layers, entry->bare_name);
}

static bool stores_depth(const matching *m, int64_t depth)
{
    for (int64_t i = 0; i < m->match.n_entries; i++)
        if (stored_depth(m, &m->match.entries[i]) == depth)
            return true;
    return false;
}

/* Marks the declared prediction layers that are not trained, and the trained ones' copies of the
 * embedding and the head. */
static void excuse_predictors(matching *m, int64_t n_trained)
{
    for (pt_hf_entry *e = m->match.entries; e < m->match.entries + m->match.n_entries; e++) {
        int64_t depth = stored_depth(m, e);
        if (depth >= n_trained)
            e->is_used |= pt_hf_predictors_declare(m->family, &m->config->model, depth);
        else if (depth >= 0)
            e->is_used |= pt_file_has_suffix(e->bare_name, PT_HF_PREDICTOR_EMBEDDING) ||
                          pt_file_has_suffix(e->bare_name, PT_HF_PREDICTOR_HEAD);
    }
}

static pt_status match_all(pt_hf_weights *weights, const pt_config *config,
                           const pt_tensor *tensors, int n_tensors, pt_error *err)
{
    const char *folder = config->checkpoint.pretrained_checkpoint;
    matching m = {.config = config, .family = pt_family_find(config->model.family)};
    PT_TRY(pt_hf_match_open(&m.match, &weights->arena, m.family, folder, err));
    weights->origins = PT_NEW(&weights->arena, origin, (size_t)n_tensors);
    const pt_model_config *model = &config->model;
    int64_t n_tokens = model->imported_vocab_size ? model->imported_vocab_size : model->vocab_size;
    int64_t n_trained = 0;
    for (int i = 0; i < n_tensors; i++) {
        if (pt_tensor_is_adapter(&tensors[i]))
            continue;
        int64_t depth = pt_hf_names_depth(&tensors[i]);
        n_trained = pt_max(n_trained, depth + 1);
        pt_tensor stored = pt_tensor_with_vocabulary(&tensors[i], n_tokens);
        if (depth < 0 || stores_depth(&m, depth))
            match_tensor(&m, &weights->origins[i], &stored);
        else if (config->peft.enabled ||
                 config->checkpoint.dist_ckpt_strictness < PT_LOG_UNEXPECTED)
            return pt_fail(err, PT_ERR_INPUT,
                           "\"%s\" has no weights for layer %" PRId64 " of multi-token prediction, "
                           "which model.mtp_num_layers asks for. %s",
                           folder, depth + 1,
                           config->peft.enabled
                               ? "Under adapters a new layer would stay random, so lower that key."
                               : "To start that layer from the seed, set "
                                 "checkpoint.dist_ckpt_strictness=log_all.");
    }
    excuse_predictors(&m, n_trained);
    pt_hf_match_note_extras(&m.match);
    return pt_hf_match_report(&m.match, err);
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
    const pt_stored_tensor *head = from->tied_head.values;
    float values[32768];
    for (int64_t done = 0; done < count; done += PT_LENGTH(values)) {
        int64_t n = pt_min(count - done, PT_LENGTH(values));
        PT_TRY(pt_hf_stored_read(&from->tied_head, from->parts, first + done, n, values, err));
        for (int64_t i = 0; i < n; i++)
            if (values[i] != embedding[done + i] &&
                !(isnan(values[i]) && isnan(embedding[done + i])))
                return pt_fail(err, PT_ERR_INPUT,
                               "tensor \"%s\" in \"%s\" differs from \"%s\" in row %s, although "
                               "the model ties them. To train both, set \"tie_word_embeddings\" to "
                               "false in config.json.",
                               head->name, head->path, from->stored[0].values->name,
                               pt_text_count((first + done + i) / head->shape[1]).text);
    }
    return PT_OK;
}

bool pt_hf_weights_has(const pt_hf_weights *weights, int tensor)
{
    return weights->origins[tensor].stored != NULL;
}

pt_status pt_hf_weights_read(const pt_hf_weights *weights, int tensor, int64_t first, int64_t count,
                             float *values, pt_error *err)
{
    const origin *from = &weights->origins[tensor];
    assert(from->stored && first >= 0 && first + count <= from->n_runs * from->run_count);
    int64_t run = first / from->run_count, start = run * from->run_count;
    for (int64_t i = run * from->n_parts; start < first + count; i++) {
        const pt_hf_part *part = &from->parts[i % from->n_parts];
        int64_t begin = pt_max(first, start);
        int64_t n = pt_min(first + count, start + part->count) - begin;
        if (n > 0)
            PT_TRY(pt_hf_stored_read(&from->stored[i], part, begin - start, n,
                                     values + (begin - first), err));
        start += part->count;
    }
    return from->tied_head.values ? check_tied_head(from, first, count, values, err) : PT_OK;
}
