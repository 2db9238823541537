#include "checkpoint/foreign/hf_names.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/file.h"

/* The other families name their tensors as Llama does. An expert's follow "mlp.experts.N.". */
typedef struct {
    const char *ours;
    enum { VECTOR, MATRIX, LINEAR /* Which GPT-2 stores as inputs by outputs. */ } weight;
    const char *gpt2;                   /* Fused as ours is. */
    const char *llama[PT_MAX_SEGMENTS]; /* One a segment. */
} module;

static const module outer_modules[] = {
    {"embedding.word_embeddings", MATRIX, "wte", {"embed_tokens"}},
    {"embedding.position_embeddings", MATRIX, "wpe", {NULL}},
    {"decoder.final_layernorm", VECTOR, "ln_f", {"norm"}},
    {"output_layer", MATRIX, "lm_head", {"lm_head"}},
    {0},
};

static const module layer_modules[] = {
    {"input_layernorm", VECTOR, "ln_1", {"input_layernorm"}},
    {"self_attention.linear_qkv",
     LINEAR,
     "attn.c_attn",
     {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
    {"self_attention.q_layernorm", VECTOR, NULL, {"self_attn.q_norm"}},
    {"self_attention.k_layernorm", VECTOR, NULL, {"self_attn.k_norm"}},
    {"self_attention.linear_proj", LINEAR, "attn.c_proj", {"self_attn.o_proj"}},
    {"pre_mlp_layernorm", VECTOR, "ln_2", {"post_attention_layernorm"}},
    {"mlp.linear_fc1", LINEAR, "mlp.c_fc", {"mlp.gate_proj", "mlp.up_proj"}},
    {"mlp.linear_fc2", LINEAR, "mlp.c_proj", {"mlp.down_proj"}},
    {"mlp.router", MATRIX, NULL, {"mlp.gate"}},
    {"mlp.experts.linear_fc1", LINEAR, NULL, {"gate_proj", "up_proj"}},
    {"mlp.experts.linear_fc2", LINEAR, NULL, {"down_proj"}},
    {0},
};

/* These two come before the rows above. */
static const module mixtral_modules[] = {
    {"mlp.experts.linear_fc1", LINEAR, NULL, {"w1", "w3"}},
    {"mlp.experts.linear_fc2", LINEAR, NULL, {"w2"}},
    {0},
};

static const module deepseek_modules[] = {
    {"self_attention.linear_q_proj", LINEAR, NULL, {"self_attn.q_proj"}},
    {"self_attention.linear_q_down_proj", LINEAR, NULL, {"self_attn.q_a_proj"}},
    {"self_attention.q_layernorm", VECTOR, NULL, {"self_attn.q_a_layernorm"}},
    {"self_attention.linear_q_up_proj", LINEAR, NULL, {"self_attn.q_b_proj"}},
    {"self_attention.linear_kv_down_proj", LINEAR, NULL, {"self_attn.kv_a_proj_with_mqa"}},
    {"self_attention.kv_layernorm", VECTOR, NULL, {"self_attn.kv_a_layernorm"}},
    {"self_attention.linear_kv_up_proj", LINEAR, NULL, {"self_attn.kv_b_proj"}},
    {"mlp.shared_experts.linear_fc1",
     LINEAR,
     NULL,
     {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj"}},
    {"mlp.shared_experts.linear_fc2", LINEAR, NULL, {"mlp.shared_experts.down_proj"}},
    {0},
};

static const char *const wrappers[] = {
    "model.",     "transformer.",          "module.",
    "_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module.",
};

static const char *const stale_suffixes[] = {
    ".attn.bias",
    ".attn.masked_bias",
    "rotary_emb.inv_freq",
    "rotary_emb.cos_cached",
    "rotary_emb.sin_cached",
};

/* What follows `prefix` in `name`, or NULL if it starts otherwise. */
static const char *after(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static const module *find_module(const module *rows, const char *name)
{
    for (; rows->ours; rows++) {
        const char *rest = after(name, rows->ours);
        if (rest && rest == strrchr(name, '.'))
            return rows;
    }
    return NULL;
}

static const module *find_layer_module(pt_family family, const char *name)
{
    const module *row = family == PT_MIXTRAL       ? find_module(mixtral_modules, name)
                        : family == PT_DEEPSEEK_V3 ? find_module(deepseek_modules, name)
                                                   : NULL;
    return row ? row : find_module(layer_modules, name);
}

int pt_hf_names_parts(pt_hf_part parts[PT_MAX_SEGMENTS], pt_arena *arena, pt_family family,
                      const pt_tensor *tensor, int64_t expert)
{
    bool gpt2 = family == PT_GPT2;
    const char *layer = after(tensor->name, "decoder.layers."), *prefix = "";
    const module *row = find_module(outer_modules, tensor->name);
    if (layer) {
        char *dot;
        prefix = pt_arena_printf(arena, "%s.%ld.", gpt2 ? "h" : "layers", strtol(layer, &dot, 10));
        row = find_layer_module(family, dot + 1);
    }
    if (!row)
        return 0;
    if (tensor->n_experts)
        prefix = pt_arena_printf(arena, "%smlp.experts.%" PRId64 ".", prefix, expert);

    const char *suffix = strrchr(tensor->name, '.');
    bool is_vector = row->weight == VECTOR || strcmp(suffix, ".weight") != 0;
    if (strcmp(suffix, ".expert_bias") == 0)
        suffix = ".e_score_correction_bias";
    int n_parts = gpt2 ? 1 : tensor->n_segments;
    for (int i = 0; i < n_parts; i++) {
        const char *theirs = gpt2 ? row->gpt2 : row->llama[i];
        if (!theirs)
            return 0;
        const char *name = pt_arena_printf(arena, "%s%s%s", prefix, theirs, suffix);
        int64_t count = n_parts == 1 ? pt_tensor_count(tensor) / pt_max(tensor->n_experts, 1)
                                     : tensor->segments[i];
        if (is_vector)
            parts[i] = (pt_hf_part){name, 1, {count}, false, count};
        else if (row->weight == LINEAR && gpt2)
            parts[i] = (pt_hf_part){name, 2, {tensor->cols, tensor->rows}, true, count};
        else
            parts[i] = (pt_hf_part){name, 2, {count / tensor->cols, tensor->cols}, false, count};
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

static bool starts_with_wrapper(const char *name)
{
    for (int i = 0; i < PT_LENGTH(wrappers); i++)
        if (after(name, wrappers[i]))
            return true;
    return false;
}

/* Each layer can be wrapped by itself, so a wrapper may stand anywhere in the name. */
const char *pt_hf_names_bare(pt_arena *arena, const char *name)
{
    char *bare = PT_NEW(arena, char, strlen(name) + 1), *end = bare;
    while (*name) {
        size_t length = strcspn(name, ".");
        length += name[length] == '.';
        if (after(name, "block_sparse_moe."))
            end = stpcpy(end, "mlp.");
        else if (!starts_with_wrapper(name))
            end = mempcpy(end, name, length);
        name += length;
    }
    return bare;
}

const char *pt_hf_names_stored(pt_arena *arena, pt_family family, const char *name)
{
    if (strcmp(name, PT_HF_HEAD) == 0)
        return name;
    const char *mlp = family == PT_MIXTRAL ? strstr(name, "mlp.") : NULL;
    if (mlp)
        return pt_arena_printf(arena, "model.%.*sblock_sparse_moe.%s", (int)(mlp - name), name,
                               after(mlp, "mlp."));
    return pt_arena_printf(arena, "%s.%s", family == PT_GPT2 ? "transformer" : "model", name);
}

bool pt_hf_names_is_stale(const char *name)
{
    for (int i = 0; i < PT_LENGTH(stale_suffixes); i++)
        if (pt_file_has_suffix(name, stale_suffixes[i]))
            return true;
    return false;
}

int64_t pt_hf_names_layer(const char *name)
{
    const char *number = after(name, "layers.");
    return number ? strtol(number, NULL, 10) : -1;
}

const char *pt_hf_names_embedding(pt_arena *arena, pt_family family)
{
    const module *words = &outer_modules[0];
    return pt_arena_printf(arena, "%s.weight", family == PT_GPT2 ? words->gpt2 : words->llama[0]);
}
