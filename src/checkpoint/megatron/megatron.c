#include "checkpoint/megatron/megatron.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/text.h"
#include "checkpoint/megatron/progress.h"
#include "checkpoint/megatron/tensors.h"
#include "checkpoint/state/saved_arrays.h"
#include "config/bridge/saved_run.h"
#include "config/record/record.h"
#include "model/model.h"

#define STATE "optimizer.state."
#define SAVE_BY_NAME                                                                               \
    "Have Megatron load it and save once with --dist-ckpt-optim-fully-reshardable (in Bridge, "    \
    "checkpoint.dist_ckpt_optim_fully_reshardable=true). "
#define WITHOUT_OPTIMIZER                                                                          \
    "To keep the update count with a fresh optimizer and schedule, set "                           \
    "checkpoint.load_optim=false. For a new run on the weights alone, name the folder in "         \
    "checkpoint.pretrained_checkpoint"

enum { MOST_TOKENIZER_BYTES = 256 << 20 };

/* The files of a Hugging Face tokenizer, which Bridge saves beside the weights. */
static const char *const tokenizer_files[] = {"tokenizer.json",
                                              "tokenizer_config.json",
                                              "special_tokens_map.json",
                                              "added_tokens.json",
                                              "vocab.json",
                                              "merges.txt",
                                              "tokenizer.model",
                                              "chat_template.jinja"};

typedef struct {
    const char *name;
    pt_megatron_tensor tensor;
} named_tensor;

struct pt_megatron {
    pt_arena *arena;
    pt_manifest *manifest;
    const pt_config *config;
    pt_chunk_reader reader;
    pt_torch_index index;
    bool *is_matched;      /* For each entry of the index. */
    named_tensor *matches; /* One for each array of the manifest, in the same order. */
    const char **paths;    /* One for each file of the manifest, within the folder. */
    pt_fault misfit;       /* The first reason why the run cannot take the checkpoint. */
    const char *unpaired;  /* Describes the first tensor that only one side has, or is NULL. */
    const char *differences;
    int64_t n_padding_rows;
    bool is_bf16;
};

static void add_array(pt_megatron *m, const char *name, int64_t cols, pt_megatron_tensor tensor)
{
    int64_t count = m->manifest->n_arrays;
    *PT_PUSH(m->arena, m->matches, count) = (named_tensor){.name = name, .tensor = tensor};
    *PT_PUSH(m->arena, m->manifest->arrays, m->manifest->n_arrays) =
        (pt_saved_array){.name = name, .dtype = PT_F32, .rows = tensor.rows, .cols = cols};
}

static pt_megatron_tensor match(pt_megatron *m, const char *prefix, const pt_tensor *tensor)
{
    pt_megatron_tensor found;
    pt_error err;
    pt_status status =
        pt_megatron_match(&found, m->arena, &m->index, prefix, tensor, m->config, &err);
    /* The weights have fitted, so such state was flattened or quantised. */
    if (status != PT_OK && *prefix) {
        pt_error cause = err;
        pt_error_set(&err, "%s. " SAVE_BY_NAME WITHOUT_OPTIMIZER, cause.message);
    }
    pt_fault_note(&m->misfit, status, &err);
    found.count = status == PT_OK ? found.count : 0;
    for (int i = 0; i < found.count; i++)
        m->is_matched[found.spans[i].source - m->index.entries] = true;
    return found;
}

/* Older versions put the number of a chained optimizer first: one for experts, one for the rest. */
static pt_megatron_tensor match_state(pt_megatron *m, const char *state, const pt_tensor *tensor)
{
    static const char *const chains[] = {"", "chained_0.", "chained_1."};
    pt_megatron_tensor found = {0};
    for (int i = 0; i < PT_LENGTH(chains) && !found.count; i++) {
        char prefix[64];
        snprintf(prefix, sizeof prefix, "%s" STATE "%s.", chains[i], state);
        found = match(m, prefix, tensor);
    }
    return found;
}

static bool has_entry_with(const pt_megatron *m, const char *part)
{
    for (int i = 0; i < m->index.count; i++)
        if (strstr(m->index.entries[i].name, part))
            return true;
    return false;
}

static void refuse_optimizer(pt_megatron *m, const char *state, const pt_tensor *tensor)
{
    pt_error err;
    if (m->misfit.status != PT_OK)
        return;
    if (has_entry_with(m, "optimizer.distributed."))
        pt_error_set(&err, "its optimizer state was saved as flat buckets, which do not name their "
                           "tensors. " SAVE_BY_NAME WITHOUT_OPTIMIZER);
    else if (has_entry_with(m, STATE))
        pt_error_set(&err,
                     "its optimizer has no %s for %s, so it may be of another kind than "
                     "optimizer.optimizer. " WITHOUT_OPTIMIZER,
                     state, tensor->name);
    else
        pt_error_set(&err, "it holds no optimizer state. " WITHOUT_OPTIMIZER);
    pt_fault_note(&m->misfit, PT_ERR_INPUT, &err);
}

/* Returns the master weights, or `weights` where the optimizer kept no copy. */
static pt_megatron_tensor add_optimizer(pt_megatron *m, const pt_tensor *tensor,
                                        pt_megatron_tensor weights)
{
    for (int array = PT_M; array <= PT_V; array++) {
        if (!pt_tensor_has_array(tensor, array))
            continue;
        const char *state = array == PT_V             ? "exp_avg_sq"
                            : tensor->rule == PT_ADAM ? "exp_avg"
                                                      : "momentum_buffer";
        pt_megatron_tensor moment = match_state(m, state, tensor);
        if (moment.count)
            add_array(m, pt_saved_name(m->arena, tensor, array, false), tensor->cols, moment);
        else
            refuse_optimizer(m, state, tensor);
    }
    pt_megatron_tensor master = match_state(m, "param", tensor);
    master = master.count ? master : match_state(m, "fp32_param", tensor);
    return master.count ? master : weights;
}

static bool holds_weights(const pt_torch_entry *entry)
{
    return entry->n_dims >= 0 && !strstr(entry->name, "optimizer.") &&
           !strstr(entry->name, "_extra_state");
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const named_tensor *)a)->name, ((const named_tensor *)b)->name);
}

/* A tensor that the model lacks is listed too, under Megatron's name, so that loading names it. */
static void list_arrays(pt_megatron *m, bool with_optimizer)
{
    pt_model model = pt_model_build(m->arena, m->config);
    m->is_matched = PT_NEW(m->arena, bool, m->index.count);
    for (const pt_tensor *t = model.tensors; t < model.tensors + model.n_tensors; t++) {
        pt_megatron_tensor weights = match(m, "", t);
        if (!weights.count && !m->unpaired)
            m->unpaired = pt_arena_printf(m->arena, "it lacks %s", t->name);
        if (!weights.count)
            continue;
        if (t == model.tensors) {
            m->is_bf16 = weights.spans->source->is_bf16;
            m->n_padding_rows = pt_torch_elements(weights.spans->source->sizes) / t->cols - t->rows;
        }
        weights = with_optimizer ? add_optimizer(m, t, weights) : weights;
        weights.lacks_one =
            m->config->model.layernorm_zero_centered_gamma && strstr(t->name, ".out_norm.weight");
        add_array(m, t->name, t->cols, weights);
    }
    for (int i = 0; i < m->index.count; i++) {
        const pt_torch_entry *entry = &m->index.entries[i];
        if (m->is_matched[i] || !holds_weights(entry))
            continue;
        /* A colon would make it pass for a moment, and our name for the tensor itself. */
        add_array(m, pt_arena_printf(m->arena, "'%s'", pt_text_escape(m->arena, entry->name, ":")),
                  0, (pt_megatron_tensor){0});
        if (!m->unpaired)
            m->unpaired = pt_arena_printf(m->arena, "the model lacks its %s", entry->name);
    }
    pt_manifest_sort(m->manifest, m->arena);
    if (m->matches)
        qsort(m->matches, (size_t)m->manifest->n_arrays, sizeof *m->matches, by_name);
}

static pt_status list_files(pt_megatron *m, pt_error *err)
{
    m->paths = PT_NEW(m->arena, const char *, PT_LENGTH(tokenizer_files));
    for (int i = 0; i < PT_LENGTH(tokenizer_files); i++) {
        const char *path = pt_arena_printf(m->arena, PT_SAVED_TOKENIZER "/%s", tokenizer_files[i]);
        if (!pt_file_exists(pt_arena_printf(m->arena, "%s/%s", m->reader.folder, path)))
            continue;
        PT_TRY(pt_chunks_open_file(&m->reader, path, err));
        if (m->reader.file.bytes > MOST_TOKENIZER_BYTES)
            return pt_fail(err, PT_ERR_INPUT, "\"%s\" is over %s", m->reader.path,
                           pt_text_bytes(MOST_TOKENIZER_BYTES).text);
        m->paths[m->manifest->n_files] = path;
        *PT_PUSH(m->arena, m->manifest->files, m->manifest->n_files) = (pt_saved_file){
            .name = pt_arena_printf(m->arena, PT_IMPORTED_PREFIX "%s", tokenizer_files[i]),
            .bytes = m->reader.file.bytes};
    }
    return PT_OK;
}

/* The checkpoint's record is the run's own, but for adapters and for what its writer kept. */
static pt_status describe(pt_megatron *m, json_t *record, bool with_optimizer, pt_error *err)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(record, next, key, value)
    {
        if (strncmp(key, "peft.", strlen("peft.")) == 0)
            json_object_del(record, key);
    }
    json_object_set_new(record, "checkpoint.save_optim", json_true());
    json_object_del(record, "checkpoint.most_recent_k");
    json_object_del(record, "checkpoint.save_retain_interval");
    PT_TRY(pt_record_restore(&m->config, m->arena, record, err));
    list_arrays(m, with_optimizer);
    if (m->n_padding_rows < 0) /* The run has grown the vocabulary. */
        json_object_set_new(record, "model.vocab_size",
                            json_integer(m->config->model.vocab_size + m->n_padding_rows));
    m->manifest->record = pt_manifest_record(m->arena, record);
    PT_TRY(pt_megatron_progress(&m->manifest->progress, &m->differences, record, &m->reader,
                                &m->index, m->config, err));
    if (with_optimizer)
        m->manifest->record = pt_manifest_record(m->arena, record);
    return PT_OK;
}

pt_status pt_megatron_open(pt_megatron **out, pt_manifest *manifest, pt_arena *arena,
                           const char *folder, const pt_config *config, bool with_optimizer,
                           pt_error *err)
{
    pt_megatron *m = *out = PT_NEW(arena, pt_megatron, 1);
    *m = (pt_megatron){
        .arena = arena, .manifest = manifest, .reader = {.arena = arena, .folder = folder}};
    *manifest = (pt_manifest){0};
    const char *why = pt_saved_run_fault(arena, folder);
    if (why)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" %s", folder, why);
    PT_TRY(
        pt_torch_index_read(&m->index, arena, pt_arena_printf(arena, "%s/.metadata", folder), err));
    json_t *record = pt_record_of(config);
    pt_status status = describe(m, record, with_optimizer, err);
    json_decref(record);
    PT_TRY(status);
    return list_files(m, err);
}

void pt_megatron_close(pt_megatron *megatron)
{
    if (megatron)
        pt_chunks_close(&megatron->reader);
}

pt_status pt_megatron_check(const pt_megatron *megatron, pt_error *err)
{
    if (megatron->misfit.status != PT_OK)
        *err = megatron->misfit.err;
    return megatron->misfit.status;
}

void pt_megatron_warn(const pt_megatron *m, bool continues)
{
    if (m->differences)
        fprintf(stderr, "ptrain: warning: Megatron's saved arguments differ from this run's: %s\n",
                m->differences);
    if (m->n_padding_rows > 0)
        fprintf(stderr,
                "ptrain: warning: the last %" PRId64 " rows of Megatron's vocabulary are left out "
                "as padding. To keep them in the softmax, set model.vocab_size=%" PRId64 "\n",
                m->n_padding_rows, m->config->model.vocab_size + m->n_padding_rows);
    if (continues &&
        pt_file_exists(pt_arena_printf(m->arena, "%s/" PT_SAVED_SETTINGS, m->reader.folder)))
        fputs("ptrain: warning: Megatron's " PT_SAVED_SETTINGS
              " supplies settings only to commands that name its folder. docs/long-runs.md shows "
              "how to keep them\n",
              stderr);
    if (continues)
        fprintf(
            stderr,
            "ptrain: warning: Megatron's run goes on after %s samples, and the order of samples "
            "is now ptrain's, so some that it has trained on may come again\n",
            pt_text_count(m->manifest->progress.consumed_samples).text);
}

bool pt_megatron_is_bf16(const pt_megatron *megatron)
{
    return megatron->is_bf16;
}

pt_status pt_megatron_read(pt_megatron *m, const pt_saved_array *array, pt_box box, float *out,
                           pt_error *err)
{
    return pt_megatron_tensor_read(&m->reader, &m->matches[array - m->manifest->arrays].tensor, box,
                                   out, err);
}

pt_status pt_megatron_read_bytes(pt_megatron *m, int64_t file, int64_t offset_bytes, int64_t bytes,
                                 void *out, pt_error *err)
{
    PT_TRY(pt_chunks_open_file(&m->reader, m->paths[file], err));
    return pt_file_read(&m->reader.file, offset_bytes, bytes, out, err);
}

static int by_file_and_last_first(const void *a, const void *b)
{
    const pt_torch_chunk *x = *(const pt_torch_chunk *const *)a,
                         *y = *(const pt_torch_chunk *const *)b;
    int order = strcmp(x->file, y->file);
    return order ? order
                 : (x->offset_bytes < y->offset_bytes) - (x->offset_bytes > y->offset_bytes);
}

/* In this order, each file is opened once. */
pt_status pt_megatron_check_files(pt_megatron *m, pt_error *err)
{
    const pt_torch_chunk **chunks = NULL;
    int count = 0;
    for (int i = 0; i < m->index.count; i++)
        for (int k = 0; m->is_matched[i] && k < m->index.entries[i].n_chunks; k++)
            *PT_PUSH(m->arena, chunks, count) = &m->index.entries[i].chunks[k];
    if (count)
        qsort(chunks, (size_t)count, sizeof(const pt_torch_chunk *), by_file_and_last_first);
    for (int i = 0; i < count; i++) {
        PT_TRY(pt_chunks_open_file(&m->reader, chunks[i]->file, err));
        int64_t end = chunks[i]->offset_bytes + chunks[i]->bytes;
        if (end > m->reader.file.bytes)
            return pt_fail(err, PT_ERR_INPUT, "\"%s\" is cut short, with %s bytes of at least %s",
                           m->reader.path, pt_text_count(m->reader.file.bytes).text,
                           pt_text_count(end).text);
    }
    return PT_OK;
}

pt_status pt_megatron_verify(pt_megatron *m, pt_error *err)
{
    if (m->misfit.status != PT_OK || m->unpaired)
        return pt_fail(err, PT_ERR_INPUT, "\"%s\" does not fit the model's settings: %s",
                       m->reader.folder,
                       m->misfit.status != PT_OK ? m->misfit.err.message : m->unpaired);
    for (int i = 0; i < m->index.count; i++)
        if (m->is_matched[i])
            PT_TRY(pt_chunks_verify(&m->reader, &m->index.entries[i], err));
    return PT_OK;
}
