#include "checkpoint/hf_model.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/count.h"
#include "base/random.h"
#include "config/sublayers.h"

typedef struct {
    const char *name;
    int64_t outputs;
} segment;

static bool is_family(const hf_model *model, const char *type)
{
    return strcmp(model->config.model.family, type) == 0;
}

static int64_t count_of(const hf_tensor *tensor)
{
    return pt_max(tensor->rows, 1) * tensor->cols;
}

/* `inputs` is 0 for a vector. `segments` ends with {0}. */
static void add_tensor(hf_model *model, const char *ours, const char *suffix, int64_t inputs,
                       const segment *segments, bool transposed)
{
    pt_tensor *tensor = PT_PUSH(test_arena(), model->ours, model->n_ours);
    int64_t count = 0;
    for (const segment *s = segments; s->name; s++) {
        hf_tensor *theirs = PT_PUSH(test_arena(), model->theirs, model->n_theirs);
        *theirs = (hf_tensor){
            .name = text_of("%s.%s", s->name, suffix),
            .rows = transposed ? inputs
                    : inputs   ? s->outputs
                               : 0,
            .cols = inputs && !transposed ? inputs : s->outputs,
            .tensor = model->n_ours - 1,
            .first = count,
            .transposed = transposed,
        };
        count += tensor->segments[tensor->n_segments++] = count_of(theirs);
    }
    tensor->name = text_of("%s.%s", ours, suffix);
    tensor->cols = inputs ? inputs : count;
    tensor->rows = inputs ? count / inputs : 1;
    if (is_family(model, "gpt2") && strstr(ours, "linear_qkv"))
        for (tensor->n_segments = 0; tensor->n_segments < 3;)
            tensor->segments[tensor->n_segments++] = count / 3;
}

static void add_module(hf_model *model, const char *ours, int64_t inputs, bool bias,
                       const segment *segments)
{
    bool conv1d = is_family(model, "gpt2") && strstr(ours, "linear");
    add_tensor(model, ours, "weight", inputs, segments, conv1d);
    if (bias)
        add_tensor(model, ours, "bias", 0, segments, false);
}

#define MODULE(ours, inputs, bias, ...)                                                            \
    add_module(model, ours, inputs, bias, (segment[]){__VA_ARGS__, {0}})
#define OURS(name) text_of("decoder.layers.%d." name, layer)

static void add_gpt2(hf_model *model, const pt_model_config *c)
{
#define H(name) text_of("h.%d." name, layer)
    int64_t h = c->hidden_size, f = c->ffn_hidden_size;
    MODULE("embedding.word_embeddings", h, false, {"wte", c->vocab_size});
    MODULE("embedding.position_embeddings", h, false, {"wpe", c->max_position_embeddings});
    for (int layer = 0; layer < c->num_layers; layer++) {
        MODULE(OURS("input_layernorm"), 0, true, {H("ln_1"), h});
        MODULE(OURS("self_attention.linear_qkv"), h, true, {H("attn.c_attn"), 3 * h});
        MODULE(OURS("self_attention.linear_proj"), h, true, {H("attn.c_proj"), h});
        MODULE(OURS("pre_mlp_layernorm"), 0, true, {H("ln_2"), h});
        MODULE(OURS("mlp.linear_fc1"), h, true, {H("mlp.c_fc"), f});
        MODULE(OURS("mlp.linear_fc2"), f, true, {H("mlp.c_proj"), h});
    }
    MODULE("decoder.final_layernorm", 0, true, {"ln_f", h});
}

#define L(name) text_of("layers.%d." name, layer)

static void add_attention(hf_model *model, const pt_model_config *c, int layer)
{
    int64_t h = c->hidden_size, d = c->kv_channels;
    int64_t q = c->num_attention_heads * d, kv = c->num_query_groups * d;
    MODULE(OURS("self_attention.linear_qkv"), h, c->qkv_bias, {L("self_attn.q_proj"), q},
           {L("self_attn.k_proj"), kv}, {L("self_attn.v_proj"), kv});
    if (c->qk_layernorm) {
        MODULE(OURS("self_attention.q_layernorm"), 0, false, {L("self_attn.q_norm"), d});
        MODULE(OURS("self_attention.k_layernorm"), 0, false, {L("self_attn.k_norm"), d});
    }
    MODULE(OURS("self_attention.linear_proj"), q, c->attention_output_bias,
           {L("self_attn.o_proj"), h});
}

static void add_latent_attention(hf_model *model, const pt_model_config *c, int layer)
{
#define PART(ours, inputs, theirs, outputs)                                                        \
    MODULE(OURS("self_attention." ours), inputs, false, {L("self_attn." theirs), outputs})
    const pt_latent_config *l = &c->latent;
    int64_t h = c->hidden_size, heads = c->num_attention_heads;
    int64_t q = heads * (l->qk_head_dim + l->qk_pos_emb_head_dim);
    if (l->q_lora_rank) {
        PART("linear_q_down_proj", h, "q_a_proj", l->q_lora_rank);
        PART("q_layernorm", 0, "q_a_layernorm", l->q_lora_rank);
        PART("linear_q_up_proj", l->q_lora_rank, "q_b_proj", q);
    } else {
        PART("linear_q_proj", h, "q_proj", q);
    }
    PART("linear_kv_down_proj", h, "kv_a_proj_with_mqa", l->kv_lora_rank + l->qk_pos_emb_head_dim);
    PART("kv_layernorm", 0, "kv_a_layernorm", l->kv_lora_rank);
    PART("linear_kv_up_proj", l->kv_lora_rank, "kv_b_proj",
         heads * (l->qk_head_dim + l->v_head_dim));
    PART("linear_proj", heads * l->v_head_dim, "o_proj", h);
}

static void add_mlp(hf_model *model, const char *ours, const char *theirs, int64_t width)
{
    int64_t h = model->config.model.hidden_size;
    bool bias = model->config.model.mlp_bias;
    MODULE(text_of("%s.linear_fc1", ours), h, bias, {text_of("%s.gate_proj", theirs), width},
           {text_of("%s.up_proj", theirs), width});
    MODULE(text_of("%s.linear_fc2", ours), width, bias, {text_of("%s.down_proj", theirs), h});
}

/* `names` are those of one expert's segments, each of `rows` by `cols`. */
static void add_stack(hf_model *model, const char *ours, const char *theirs,
                      const char *const *names, int n_names, int64_t rows, int64_t cols)
{
    int64_t n_experts = model->config.model.moe.n_experts;
    *PT_PUSH(test_arena(), model->ours, model->n_ours) =
        (pt_tensor){.name = ours,
                    .rows = n_experts * n_names * rows,
                    .cols = cols,
                    .n_segments = n_names,
                    .segments = {rows * cols, (n_names - 1) * rows * cols},
                    .n_experts = n_experts};
    for (int i = 0; i < n_experts * n_names; i++)
        *PT_PUSH(test_arena(), model->theirs, model->n_theirs) = (hf_tensor){
            .name = text_of("%s.experts.%d.%s.weight", theirs, i / n_names, names[i % n_names]),
            .rows = rows,
            .cols = cols,
            .tensor = model->n_ours - 1,
            .first = i * rows * cols};
}

static void add_experts(hf_model *model, const pt_model_config *c, int layer)
{
    static const char *const names[][3] = {{"gate_proj", "up_proj", "down_proj"},
                                           {"w1", "w3", "w2"}};
    bool mixtral = is_family(model, "mixtral");
    const char *block = mixtral ? L("block_sparse_moe") : L("mlp");
    int64_t h = c->hidden_size, f = c->moe.ffn_hidden_size;
    MODULE(OURS("mlp.router"), h, false, {text_of("%s.gate", block), c->moe.n_experts});
    if (c->moe.has_expert_bias) {
        add_tensor(model, OURS("mlp.router"), "expert_bias", 0,
                   (segment[]){{"", c->moe.n_experts}, {0}}, false);
        model->theirs[model->n_theirs - 1].name = L("mlp.gate.e_score_correction_bias");
    }
    add_stack(model, OURS("mlp.experts.linear_fc1.weight"), block, names[mixtral], 2, f, h);
    add_stack(model, OURS("mlp.experts.linear_fc2.weight"), block, names[mixtral] + 2, 1, h, f);
    if (c->moe.shared_hidden_size)
        add_mlp(model, OURS("mlp.shared_experts"), L("mlp.shared_experts"),
                c->moe.shared_hidden_size);
}

/* Without a list of layers, all are alike. */
static void add_llama(hf_model *model, const pt_model_config *c)
{
    int64_t h = c->hidden_size;
    MODULE("embedding.word_embeddings", h, false, {"embed_tokens", c->vocab_size});
    for (int layer = 0; layer < c->num_layers; layer++) {
        MODULE(OURS("input_layernorm"), 0, false, {L("input_layernorm"), h});
        (is_family(model, "deepseek_v3") ? add_latent_attention : add_attention)(model, c, layer);
        MODULE(OURS("pre_mlp_layernorm"), 0, false, {L("post_attention_layernorm"), h});
        if (c->layers ? pt_layer_has(&c->layers[layer], PT_EXPERT_MLP) : c->moe.n_experts > 0)
            add_experts(model, c, layer);
        else
            add_mlp(model, OURS("mlp"), L("mlp"), c->ffn_hidden_size);
    }
    MODULE("decoder.final_layernorm", 0, false, {"norm", h});
}

hf_model *hf_model_new(pt_model_config config, const char *dtype)
{
    hf_model *model = PT_NEW(test_arena(), hf_model, 1);
    model->config.model = config;
    model->config.checkpoint.pretrained_checkpoint = scratch_path("model");
    (is_family(model, "gpt2") ? add_gpt2 : add_llama)(model, &config);
    if (!config.share_embeddings_and_output_weights)
        MODULE("output_layer", config.hidden_size, false, {"lm_head", config.vocab_size});

    for (int t = 0; t < model->n_theirs; t++) {
        hf_tensor *theirs = &model->theirs[t];
        theirs->dtype = dtype;
        theirs->values = PT_NEW(test_arena(), float, (size_t)count_of(theirs));
        for (int64_t i = 0; i < count_of(theirs); i++)
            theirs->values[i] = 1 + (float)(pt_random_at(t, i) % 128) / 128;
    }
    return model;
}

void hf_model_fuse_experts(hf_model *model)
{
    int kept = 0;
    for (int t = 0; t < model->n_theirs; t++) {
        hf_tensor part = model->theirs[t];
        const pt_tensor *ours = &model->ours[part.tensor];
        if (!ours->n_experts || part.first == 0)
            model->theirs[kept++] = part;
        if (!ours->n_experts)
            continue;
        hf_tensor *whole = &model->theirs[kept - 1];
        if (part.first == 0) {
            whole->name = text_of("layers.%ld.mlp.experts.%s",
                                  strtol(part.name + strlen("layers."), NULL, 10),
                                  ours->n_segments == 2 ? "gate_up_proj" : "down_proj");
            whole->rows = ours->rows;
            whole->n_fused = ours->n_experts;
            whole->values = PT_NEW(test_arena(), float, (size_t)count_of(whole));
        }
        memcpy(whole->values + part.first, part.values, (size_t)count_of(&part) * sizeof(float));
    }
    model->n_theirs = kept;
}

hf_tensor *hf_model_tensor(hf_model *model, const char *name)
{
    for (int t = 0; t < model->n_theirs; t++)
        if (strcmp(model->theirs[t].name, name) == 0)
            return &model->theirs[t];
    hf_tensor *added = PT_PUSH(test_arena(), model->theirs, model->n_theirs);
    *added = (hf_tensor){.name = name,
                         .dtype = "F32",
                         .cols = 4,
                         .values = PT_NEW(test_arena(), float, 4),
                         .tensor = -1};
    return added;
}

void hf_model_drop(hf_model *model, const char *name)
{
    hf_tensor *dropped = hf_model_tensor(model, name);
    model->n_theirs--;
    *dropped = model->theirs[model->n_theirs];
}

const char *write_safetensors(const char *name, const char *header, const void *data,
                              size_t data_bytes)
{
    uint64_t length = strlen(header);
    char *file = PT_NEW(test_arena(), char, 8 + length + data_bytes);
    char *end = mempcpy(mempcpy(file, &length, 8), header, length);
    if (data)
        memcpy(end, data, data_bytes);
    return write_bytes(name, file, 8 + length + data_bytes);
}

/* Encodes values that lie in [1, 2), and returns the end of what it wrote. */
static char *encode(char *at, const hf_tensor *tensor)
{
    if (strcmp(tensor->dtype, "F32") == 0)
        return mempcpy(at, tensor->values, 4 * (size_t)count_of(tensor));
    bool is_f16 = strcmp(tensor->dtype, "F16") == 0;
    for (int64_t i = 0; i < count_of(tensor); i++) {
        float value = tensor->values[i];
        uint16_t bits = is_f16 ? 0x3c00 + (int)((value - 1) * 1024) : pt_f32_to_bf16(value);
        at = mempcpy(at, &bits, 2);
    }
    return at;
}

void hf_model_write(const hf_model *model, const char *file, const char *prefix, int first, int end)
{
    size_t count = 0;
    for (int t = first; t < end; t++)
        count += (size_t)count_of(&model->theirs[t]);
    char *data = PT_NEW(test_arena(), char, 4 * count), *at = data;
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    for (int t = first; t < end; t++) {
        const hf_tensor *tensor = &model->theirs[t];
        json_int_t begin = at - data, rows = tensor->rows, cols = tensor->cols;
        at = encode(at, tensor);
        json_int_t n_fused = tensor->n_fused;
        json_t *shape = n_fused ? json_pack("[III]", n_fused, rows / n_fused, cols)
                        : rows  ? json_pack("[II]", rows, cols)
                                : json_pack("[I]", cols);
        json_object_set_new(header, text_of("%s%s", prefix, tensor->name),
                            json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype, "shape", shape,
                                      "data_offsets", begin, (json_int_t)(at - data)));
    }
    char *text = json_dumps(header, JSON_SORT_KEYS);
    write_safetensors(text_of("model/%s", file), text, data, (size_t)(at - data));
    free(text);
    json_decref(header);
}
