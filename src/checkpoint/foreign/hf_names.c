#include "checkpoint/foreign/hf_names.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/file.h"
#include "families/registry.h"

_Static_assert((int)PT_FAMILY_MAX_PARTS >= (int)PT_MAX_SEGMENTS, "each segment needs a name");

static const char *const wrappers[] = {"module", "_orig_mod", "_fsdp_wrapped_module",
                                       "_checkpoint_wrapped_module"};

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
            if (rest && rest == strrchr(name, '.'))
                return row;
        }
    }
    return NULL;
}

int pt_hf_names_parts(pt_hf_part parts[PT_MAX_SEGMENTS], pt_arena *arena, const pt_family *family,
                      const pt_tensor *tensor, int64_t expert)
{
    const char *layer = after(tensor->name, "decoder.layers."), *prefix = "", *ours = tensor->name;
    if (layer) {
        char *dot;
        prefix = pt_arena_printf(arena, "%s.%ld.", family->names->layers, strtol(layer, &dot, 10));
        ours = dot + 1;
    }
    const pt_family_module *row = find_module(family, ours);
    if (!row)
        return 0;
    if (tensor->n_experts)
        prefix = pt_arena_printf(arena, "%smlp.experts.%" PRId64 ".", prefix, expert);

    const char *suffix = strrchr(tensor->name, '.');
    bool is_vector = row->weight == PT_VECTOR || strcmp(suffix, ".weight") != 0;
    if (strcmp(suffix, ".expert_bias") == 0)
        suffix = ".e_score_correction_bias";
    int n_parts = row->theirs[1] ? tensor->n_segments : 1;
    for (int i = 0; i < n_parts; i++) {
        if (!row->theirs[i])
            return 0;
        int64_t count = n_parts == 1 ? pt_tensor_count(tensor) / pt_max(tensor->n_experts, 1)
                                     : tensor->segments[i];
        pt_hf_part *part = &parts[i];
        *part =
            (pt_hf_part){.name = pt_arena_printf(arena, "%s%s%s", prefix, row->theirs[i], suffix),
                         .n_dims = is_vector ? 1 : 2,
                         .shape = {count},
                         .transposed = !is_vector && row->weight == PT_INPUT_MAJOR,
                         .count = count};
        if (!is_vector) {
            part->shape[part->transposed] = count / tensor->cols;
            part->shape[!part->transposed] = tensor->cols;
        }
    }
    return n_parts;
}

pt_hf_part pt_hf_names_fused_experts(pt_arena *arena, const pt_tensor *tensor)
{
    const char *layer = after(tensor->name, "decoder.layers.");
    if (!layer || !tensor->n_experts || !pt_file_has_suffix(layer, ".weight"))
        return (pt_hf_part){0};
    const char *name = pt_arena_printf(arena, "layers.%ld.mlp.experts.%s", strtol(layer, NULL, 10),
                                       strstr(layer, "linear_fc1") ? "gate_up_proj" : "down_proj");
    return (pt_hf_part){
        .name = name,
        .n_dims = 3,
        .shape = {tensor->n_experts, tensor->rows / tensor->n_experts, tensor->cols},
        .count = pt_tensor_count(tensor)};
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
    if (strcmp(name, PT_HF_HEAD) == 0)
        return name;
    const char *root = family->names->root, *mlp = family->stored_mlp ? strstr(name, "mlp.") : NULL;
    if (mlp)
        return pt_arena_printf(arena, "%s.%.*s%s.%s", root, (int)(mlp - name), name,
                               family->stored_mlp, after(mlp, "mlp."));
    return pt_arena_printf(arena, "%s.%s", root, name);
}

bool pt_hf_names_is_stale(const char *name)
{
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
