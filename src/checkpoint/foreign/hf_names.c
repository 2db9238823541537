#include "checkpoint/foreign/hf_names.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/file.h"
#include "families/registry.h"

_Static_assert((int)PT_FAMILY_MAX_PARTS >= (int)PT_MAX_SEGMENTS, "each segment needs a name");

#define PREDICTORS "mtp.layers."

/* PyTorch's wrappers add these, and a multimodal model the last. */
static const char *const wrappers[] = {"module", "_orig_mod", "_fsdp_wrapped_module",
                                       "_checkpoint_wrapped_module", "language_model"};

static const char *const stale_suffixes[] = {
    ".attn.bias",
    ".attn.masked_bias",
    "rotary_emb.inv_freq",
    "rotary_emb.cos_cached",
    "rotary_emb.sin_cached",
};

/* Returns what follows `prefix` in `name`, or NULL if it starts otherwise. */
static const char *after(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

/* `name` is that of a tensor, without its layer's prefix. */
static const pt_family_module *find_module(const pt_family *family, const char *name)
{
    const pt_family_module *tables[] = {family->modules, family->names->modules};
    for (int i = 0; i < PT_LENGTH(tables); i++) {
        for (const pt_family_module *row = tables[i]; row && row->ours; row++) {
            const char *rest = after(name, row->ours);
            if (rest && (!*rest || strcmp(rest, ".weight") == 0 || strcmp(rest, ".bias") == 0))
                return row;
        }
    }
    return NULL;
}

/* One of our names, taken apart. */
typedef struct {
    int64_t layer, depth; /* Each is -1 unless the tensor lies in such a layer. */
    const char *rest;
    bool is_inner; /* It belongs to a depth's own layer. */
} our_name;

static our_name take_apart(const pt_tensor *tensor)
{
    const char *layer = after(tensor->name, "decoder.layers.");
    const char *depth = after(tensor->name, PREDICTORS);
    if (!layer && !depth)
        return (our_name){.layer = -1, .depth = -1, .rest = tensor->name};
    char *dot;
    int64_t index = strtol(layer ? layer : depth, &dot, 10);
    const char *inner = after(dot + 1, "mtp_model_layer.");
    return (our_name){.layer = layer ? index : -1,
                      .depth = depth ? index : -1,
                      .rest = inner ? inner : dot + 1,
                      .is_inner = inner};
}

static const char *layer_prefix(pt_arena *arena, const pt_family *family, our_name name)
{
    if (name.depth >= 0 && family->names->predictors == PT_ONLY_PREDICTOR)
        return name.is_inner ? PREDICTORS "0." : "mtp.";
    if (name.depth >= 0 && family->names->predictors == PT_PREDICTOR_HALVES)
        name.depth =
            2 * name.depth + (strstr(name.rest, "mlp") || after(name.rest, "final_layernorm"));
    if (name.depth >= 0)
        return pt_arena_printf(arena, PREDICTORS "%" PRId64 ".", name.depth);
    return name.layer < 0
               ? ""
               : pt_arena_printf(arena, "%s.%" PRId64 ".", family->names->layers, name.layer);
}

int64_t pt_hf_names_depth(const pt_tensor *tensor)
{
    return take_apart(tensor).depth;
}

int64_t pt_hf_names_stored_depth(const pt_family *family, int64_t n_layers, const char *name)
{
    if (family->names->predictors == PT_AFTER_DECODER)
        return pt_hf_names_layer(family, name) - n_layers;
    if (family->names->predictors == PT_ONLY_PREDICTOR)
        return after(name, "mtp.") ? 0 : -1;
    return after(name, PREDICTORS) ? strtol(after(name, PREDICTORS), NULL, 10) / 2 : -1;
}

const char *pt_hf_names_after_decoder(pt_arena *arena, const pt_family *family, int64_t n_layers,
                                      const char *name)
{
    const char *depth = after(name, PREDICTORS);
    if (!depth || family->names->predictors != PT_AFTER_DECODER)
        return name;
    char *rest;
    int64_t layer = n_layers + strtol(depth, &rest, 10);
    return pt_arena_printf(arena, "%s.%" PRId64 "%s", family->names->layers, layer, rest);
}

int64_t pt_hf_part_row(const pt_hf_part *part, int64_t row)
{
    if (part->n_groups == 1)
        return row;
    int segment = 0;
    int64_t first_in_group = 0;
    for (; row >= part->segment_rows[segment]; segment++) {
        row -= part->segment_rows[segment];
        first_in_group += part->segment_rows[segment] / part->n_groups;
    }
    int64_t share = part->segment_rows[segment] / part->n_groups;
    return row / share * (part->rows / part->n_groups) + first_in_group + row % share;
}

/* Describes `n_segments` of the tensor's from `first` on, for one expert or for all. */
static pt_hf_part shape_part(const pt_tensor *tensor, const pt_family_module *row, bool is_vector,
                             int first, int n_segments, bool by_head)
{
    pt_hf_part part = {.n_matrices = row->is_stacked ? tensor->n_experts : 1,
                       .cols = is_vector ? 1 : tensor->cols,
                       .transposed = !is_vector && row->weight == PT_INPUT_MAJOR,
                       .n_segments = n_segments};
    for (int i = 0; i < n_segments; i++) {
        part.segment_rows[i] = tensor->segments[first + i] / part.cols;
        part.rows += part.segment_rows[i];
    }
    part.n_groups = row->alternates ? part.segment_rows[0] : by_head ? tensor->n_heads : 1;
    part.count = part.n_matrices * part.rows * part.cols;
    if (row->is_stacked)
        part.shape[part.n_dims++] = part.n_matrices;
    part.shape[part.n_dims++] = part.transposed ? part.cols : part.rows;
    if (!is_vector && row->weight == PT_DEPTHWISE)
        part.shape[part.n_dims++] = 1;
    if (!is_vector)
        part.shape[part.n_dims++] = part.transposed ? part.rows : part.cols;
    return part;
}

int64_t pt_hf_names_runs(const pt_family *family, const pt_tensor *tensor)
{
    const pt_family_module *row = find_module(family, take_apart(tensor).rest);
    return row && row->is_stacked ? 1 : pt_max(tensor->n_experts, 1);
}

int pt_hf_names_parts(pt_hf_part parts[PT_MAX_SEGMENTS], pt_arena *arena, const pt_family *family,
                      const pt_tensor *tensor, int64_t run)
{
    our_name ours = take_apart(tensor);
    const pt_family_module *row = find_module(family, ours.rest);
    if (!row)
        return 0;
    const char *prefix = layer_prefix(arena, family, ours), *suffix = after(ours.rest, row->ours);
    bool is_bias = strcmp(suffix, ".bias") == 0;
    const char *experts = family->names->experts ? family->names->experts : "mlp.experts";
    if (row->is_stacked) {
        prefix = pt_arena_printf(arena, "%s%s.", prefix, experts);
        suffix = is_bias ? "_bias" : "";
    } else if (tensor->n_experts) {
        prefix = pt_arena_printf(arena, "%s%s.%" PRId64 ".", prefix, experts, run);
    }

    int n_parts = 0;
    for (int first = 0; first < tensor->n_segments; first += parts[n_parts++].n_segments) {
        if (!row->theirs[n_parts])
            return 0;
        int n_segments = row->spans->n_segments ? row->spans[n_parts].n_segments
                         : row->theirs[1]       ? 1
                                                : tensor->n_segments;
        parts[n_parts] = shape_part(tensor, row, is_bias || row->weight == PT_VECTOR, first,
                                    n_segments, row->spans[n_parts].by_head);
        parts[n_parts].name =
            pt_arena_printf(arena, "%s%s%s", prefix, row->theirs[n_parts], suffix);
    }
    return n_parts;
}

pt_hf_part pt_hf_names_fused_experts(pt_arena *arena, const pt_family *family,
                                     const pt_tensor *tensor)
{
    const pt_family_module modules[] = {
        {.ours = "mlp.experts.linear_fc1",
         .theirs = {tensor->n_segments > 1 ? "gate_up_proj" : "up_proj"},
         .is_stacked = true},
        {.ours = "mlp.experts.linear_fc2", .theirs = {"down_proj"}, .is_stacked = true},
        {0},
    };
    pt_family_names names = *family->names;
    names.modules = modules;
    pt_hf_part parts[PT_MAX_SEGMENTS] = {0};
    if (pt_file_has_suffix(tensor->name, ".weight"))
        pt_hf_names_parts(parts, arena, &(pt_family){.names = &names}, tensor, 0);
    return parts[0];
}

/* Whether `word`, which may be NULL, is the first of the name's dotted components. */
static bool starts_with(const char *name, const char *word)
{
    const char *rest = word ? after(name, word) : NULL;
    return rest && *rest == '.';
}

/* Returns what the name's first component becomes in a bare name, or NULL if it stays. */
static const char *bare_component(const char *name)
{
    for (int i = 0; i < PT_LENGTH(wrappers); i++)
        if (starts_with(name, wrappers[i]))
            return "";
    for (int i = 0; i < pt_family_count; i++) {
        if (starts_with(name, pt_families[i]->names->root))
            return "";
        if (starts_with(name, pt_families[i]->stored_mlp))
            return "mlp.";
    }
    return NULL;
}

/* Each layer can be wrapped by itself, so a wrapper may stand anywhere in the name. */
const char *pt_hf_names_bare(pt_arena *arena, const char *name)
{
    /* A component of one letter and its dot could double, as "mlp.". */
    char *bare = PT_NEW(arena, char, 2 * strlen(name) + 1), *end = bare;
    while (*name) {
        size_t length = strcspn(name, ".");
        length += name[length] == '.';
        const char *replacement = bare_component(name);
        end = replacement ? stpcpy(end, replacement) : mempcpy(end, name, length);
        name += length;
    }
    return bare;
}

const char *pt_hf_names_stored(pt_arena *arena, const pt_family *family, const char *name)
{
    if (strcmp(name, PT_HF_HEAD) == 0 || after(name, "mtp."))
        return name;
    const char *root = family->names->root, *mlp = family->stored_mlp ? strstr(name, "mlp.") : NULL;
    if (mlp)
        return pt_arena_printf(arena, "%s.%.*s%s.%s", root, (int)(mlp - name), name,
                               family->stored_mlp, after(mlp, "mlp."));
    return pt_arena_printf(arena, "%s.%s", root, name);
}

bool pt_hf_names_is_foreign(const pt_family *family, const char *name)
{
    for (const char *const *part = family->wrapper.other_parts; part && *part; part++)
        if (starts_with(name, *part))
            return true;
    for (int i = 0; i < PT_LENGTH(stale_suffixes); i++)
        if (pt_file_has_suffix(name, stale_suffixes[i]))
            return true;
    return false;
}

int64_t pt_hf_names_layer(const pt_family *family, const char *name)
{
    const char *layers = family->names->layers;
    return starts_with(name, layers) ? strtol(name + strlen(layers) + 1, NULL, 10) : -1;
}

const char *pt_hf_names_embedding(pt_arena *arena, const pt_family *family)
{
    return pt_arena_printf(arena, "%s.weight",
                           find_module(family, "embedding.word_embeddings.weight")->theirs[0]);
}
