#include "checkpoint/megatron/tensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "config/schema/schema.h"
#include "config/settings.h"

#define LAYERS "decoder.layers."
#define EXPERTS "mlp.experts."

/* Parts of our names, and what else Megatron calls them. Transformer Engine fuses a norm into the
 * linear layer after it, and the local spec saves most norms under those names too. */
static const char *const aliases[][2] = {
    {"input_layernorm.", "self_attention.linear_qkv.layer_norm_"},
    {"input_layernorm.", "self_attention.in_proj.layer_norm_"},
    {"input_layernorm.", "mixer.in_proj.layer_norm_"},
    {"pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_"},
    {"q_layernorm.", "linear_q_up_proj.layer_norm_"},
    {"kv_layernorm.", "linear_kv_up_proj.layer_norm_"},
    {"self_attention.post_layernorm.", "self_attention.linear_proj.post_layernorm."},
    {"mlp.post_layernorm.", "mlp.linear_fc2.post_layernorm."},
    {"shared_experts.gate.weight", "shared_experts.gate_weight"},
    {"decoder.final_layernorm.", "decoder.final_norm."},
    {EXPERTS, EXPERTS "experts."},
};

/* Recurrent layers save each segment of these tensors apart, with its name as a suffix. */
static const struct {
    const char *part, *segments[PT_MAX_SEGMENTS];
} sectioned[] = {
    {"mixer.in_proj.weight", {"z", "x", "B", "C", "dt"}},
    {"mixer.conv1d.", {"x", "B", "C"}},
    {"self_attention.in_proj.weight", {"query", "key", "value", "z", "beta", "alpha"}},
    {"self_attention.conv1d.", {"query", "key", "value"}},
};

typedef struct {
    pt_megatron_tensor *out;
    pt_arena *arena, names;
    const pt_torch_index *index;
    const char *prefix;
    const pt_tensor *tensor;
    const pt_config *config;
} matcher;

/* One layer's part of an entry. */
typedef struct {
    const pt_torch_entry *entry; /* NULL if there is none. */
    int64_t first, count;
    bool is_stacked;
} found;

static const char *replaced(matcher *m, const char *name, const char *part, const char *by)
{
    const char *at = strstr(name, part);
    return at ? pt_arena_printf(&m->names, "%.*s%s%s", (int)(at - name), name, by,
                                at + strlen(part))
              : name;
}

static found find_exactly(matcher *m, const char *name)
{
    const pt_torch_entry *entry =
        pt_torch_index_find(m->index, pt_arena_printf(&m->names, "%s%s", m->prefix, name));
    return entry && entry->n_dims > 0
               ? (found){.entry = entry, .count = pt_torch_elements(entry->sizes)}
               : (found){0};
}

static int64_t n_stacked(const pt_torch_entry *entry)
{
    return entry->sizes[PT_TORCH_DIMS - entry->n_dims];
}

/* Layers that are all alike are stacked, under a name without the layer's number. */
static found find_in_layers(matcher *m, const char *name)
{
    found f = find_exactly(m, name);
    if (f.entry || strncmp(name, LAYERS, strlen(LAYERS)) != 0)
        return f;
    char *rest;
    int64_t layer = strtoll(name + strlen(LAYERS), &rest, 10);
    f = find_exactly(m, pt_arena_printf(&m->names, LAYERS "%s", rest + 1));
    f.is_stacked = f.entry;
    f.count /= f.entry ? pt_max(n_stacked(f.entry), 1) : 1;
    f.first = layer * f.count;
    return f;
}

static found find(matcher *m, const char *ours)
{
    const char *names[] = {ours, replaced(m, ours, "mtp_model_layer", "transformer_layer")};
    found f = {0};
    for (int k = 0; k < PT_LENGTH(names) && !f.entry; k++) {
        f = find_in_layers(m, names[k]);
        for (int i = 0; i < PT_LENGTH(aliases) && !f.entry; i++)
            if (strstr(names[k], aliases[i][0]))
                f = find_in_layers(m, replaced(m, names[k], aliases[i][0], aliases[i][1]));
    }
    return f;
}

static const char *shape_text(matcher *m, const pt_torch_entry *entry)
{
    const char *text = "";
    for (int i = PT_TORCH_DIMS - entry->n_dims; i < PT_TORCH_DIMS; i++)
        text =
            pt_arena_printf(&m->names, "%s%s%" PRId64, text, *text ? " x " : "", entry->sizes[i]);
    return text;
}

/* Checks that the layer's part of the entry has `count` elements, in rows like our tensor's. */
static pt_status check(matcher *m, found f, int64_t count, pt_error *err)
{
    const pt_tensor *t = m->tensor;
    if (f.entry->type)
        return pt_fail(err, PT_ERR_INPUT, "its %s is %s, and ptrain reads fp32, bf16 and fp16",
                       f.entry->name, f.entry->type);
    if (f.is_stacked && n_stacked(f.entry) != m->config->model.num_layers)
        return pt_fail(err, PT_ERR_INPUT,
                       "its %s stacks %" PRId64 " layers, and model.num_layers is %" PRId64,
                       f.entry->name, n_stacked(f.entry), m->config->model.num_layers);
    if (f.count == count && f.entry->sizes[PT_TORCH_DIMS - 1] == pt_min(t->cols, count))
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT, "its %s is %s, and the model's %s is %" PRId64 " x %" PRId64,
                   f.entry->name, shape_text(m, f.entry), t->name, t->rows, t->cols);
}

static void add_span(matcher *m, found f, int64_t offset, int64_t count)
{
    pt_megatron_tensor *out = m->out;
    pt_range last = out->count ? out->spans[out->count - 1].range : (pt_range){0};
    *PT_PUSH(m->arena, out->spans, out->count) = (pt_megatron_span){
        .range = {last.first + last.count, count}, .source = f.entry, .first = f.first + offset};
}

/* Megatron keeps each query group's share of all segments together. */
static void add_groups(matcher *m, found f)
{
    const pt_tensor *t = m->tensor;
    int64_t n_groups = m->config->model.num_query_groups, offset = 0;
    for (int i = 0; i < t->n_segments; offset += t->segments[i++] / n_groups)
        for (int64_t group = 0; group < n_groups; group++)
            add_span(m, f, group * (f.count / n_groups) + offset, t->segments[i] / n_groups);
}

/* Megatron pads the vocabulary to a multiple of a constant for each tensor rank. */
static pt_status match_vocabulary(matcher *m, found f, pt_error *err)
{
    const pt_tensor *t = m->tensor;
    const pt_key *key = pt_schema_find("model.make_vocab_size_divisible_by");
    int64_t multiple = pt_max((int64_t)m->config->values[key - pt_schema].number, 128);
    int64_t rows = f.count / t->cols;
    PT_TRY(check(m, f, pt_max(rows, 1) * t->cols, err));
    if (rows - t->rows >= multiple * f.entry->n_chunks)
        return pt_fail(
            err, PT_ERR_INPUT,
            "its %s has %" PRId64 " rows and model.vocab_size is %" PRId64
            ", which is more than padding explains. Raise that, or write the %s that the "
            "run had",
            f.entry->name, rows, t->rows, key->name);
    m->out->rows = pt_min(rows, t->rows);
    add_span(m, f, 0, m->out->rows * t->cols);
    return PT_OK;
}

/* A matrix is saved whole, or with singleton_local_shards as its gate and up halves. */
static pt_status match_matrix(matcher *m, const char *name, int64_t count, bool *is_found,
                              pt_error *err)
{
    found parts[2] = {find(m, name)};
    int n_parts = parts->entry ? 1 : 2;
    for (int i = 0; i < 2 && n_parts == 2; i++)
        parts[i] = find(m, pt_arena_printf(&m->names, "%s_%c", name, "wv"[i]));
    *is_found = parts[0].entry && parts[n_parts - 1].entry;
    for (int i = 0; i < n_parts && *is_found; i++) {
        PT_TRY(check(m, parts[i], count / n_parts, err));
        if (strstr(name, "linear_qkv."))
            add_groups(m, parts[i]);
        else
            add_span(m, parts[i], 0, count / n_parts);
    }
    return PT_OK;
}

static pt_status match_segments(matcher *m, const char *const *names, pt_error *err)
{
    const pt_tensor *t = m->tensor;
    for (int i = 0; i < t->n_segments; i++) {
        found f = find(m, pt_arena_printf(&m->names, "%s.%s", t->name, names[i]));
        if (!f.entry) {
            m->out->count = 0;
            break;
        }
        PT_TRY(check(m, f, t->segments[i], err));
        add_span(m, f, 0, t->segments[i]);
    }
    return PT_OK;
}

static pt_status match(matcher *m, pt_error *err)
{
    const pt_tensor *t = m->tensor;
    bool is_vocabulary = strcmp(t->name, "embedding.word_embeddings.weight") == 0 ||
                         strcmp(t->name, "output_layer.weight") == 0;
    if (is_vocabulary && find(m, t->name).entry)
        return match_vocabulary(m, find(m, t->name), err);
    for (int i = 0; i < PT_LENGTH(sectioned); i++)
        if (strstr(t->name, sectioned[i].part))
            return match_segments(m, sectioned[i].segments, err);
    bool is_found;
    PT_TRY(match_matrix(m, t->name, pt_tensor_count(t), &is_found, err));
    if (is_found || !t->n_experts)
        return PT_OK;
    for (int64_t i = 0; i < t->n_experts && (is_found || !i); i++) {
        const char *own = pt_arena_printf(&m->names, EXPERTS "%" PRId64 ".", i);
        PT_TRY(match_matrix(m, replaced(m, t->name, EXPERTS, own),
                            pt_tensor_count(t) / t->n_experts, &is_found, err));
    }
    m->out->count = is_found ? m->out->count : 0;
    return PT_OK;
}

pt_status pt_megatron_match(pt_megatron_tensor *out, pt_arena *arena, const pt_torch_index *index,
                            const char *prefix, const pt_tensor *tensor, const pt_config *config,
                            pt_error *err)
{
    *out = (pt_megatron_tensor){.rows = tensor->rows};
    matcher m = {.out = out,
                 .arena = arena,
                 .index = index,
                 .prefix = prefix,
                 .tensor = tensor,
                 .config = config};
    pt_status status = match(&m, err);
    pt_arena_free(&m.names);
    return status;
}

pt_status pt_megatron_tensor_read(pt_chunk_reader *reader, const pt_megatron_tensor *tensor,
                                  pt_box box, float *out, pt_error *err)
{
    const pt_megatron_span *span = tensor->spans;
    int64_t count = box.rows * box.cols;
    if (box.cols == box.pitch)
        box = (pt_box){.first = box.first, .rows = 1, .cols = count, .pitch = count};
    /* Each turn reads the largest rectangle that lies in one span and one matrix of the source. */
    for (int64_t done = 0, rows, cols; done < count; done += rows * cols) {
        int64_t row = done / box.cols, col = done % box.cols,
                at = box.first + row * box.pitch + col;
        while (span->range.first + span->range.count <= at)
            span++;
        int64_t first = span->first + at - span->range.first;
        int64_t in_span = span->range.first + span->range.count - at;
        int64_t height = span->source->sizes[PT_TORCH_DIMS - 2];
        int64_t width = span->source->sizes[PT_TORCH_DIMS - 1];
        cols = pt_min(pt_min(box.cols - col, in_span), width - first % width);
        rows = cols == box.cols && box.pitch == width ? box.rows - row
               : cols == width                        ? (box.cols - col) / width
                                                      : 1;
        rows = pt_min(pt_min(rows, (in_span - cols) / width + 1), height - first / width % height);
        PT_TRY(pt_chunks_read(reader, span->source, first, rows, cols, out + done, err));
    }
    for (int64_t i = 0; i < count && tensor->lacks_one; i++)
        out[i] += 1;
    return PT_OK;
}
