#include "checkpoint/foreign/hf_config.h"

#include <string.h>
#include <strings.h>

#include "base/count.h"
#include "base/json.h"
#include "checkpoint/foreign/hf_members.h"
#include "config/settings.h"
#include "config/windows.h"
#include "config/yaml/scalar.h"
#include "config/yarn.h"

static const char *const classes[] = {
    [PT_GPT2] = "GPT2LMHeadModel",          [PT_LLAMA] = "LlamaForCausalLM",
    [PT_MISTRAL] = "MistralForCausalLM",    [PT_QWEN2] = "Qwen2ForCausalLM",
    [PT_QWEN3] = "Qwen3ForCausalLM",        [PT_MIXTRAL] = "MixtralForCausalLM",
    [PT_QWEN3_MOE] = "Qwen3MoeForCausalLM", [PT_DEEPSEEK_V3] = "DeepseekV3ForCausalLM",
};

static const char *const activations[] = {
    [PT_GELU] = "gelu", [PT_GELU_TANH] = "gelu_new", [PT_QUICK_GELU] = "quick_gelu",
    [PT_SILU] = "silu", [PT_RELU] = "relu",          [PT_SQUARED_RELU] = "relu2",
};

#define SET(name, value) json_object_set_new(root, name, value)
#define WHOLE(name, value) SET(name, json_integer(value))
#define REAL(name, value) SET(name, json_real(value))
#define FLAG(name, value) SET(name, json_boolean(value))
#define TEXT(name, value) SET(name, json_string(value))

const char *pt_hf_config_type(pt_family family)
{
    return pt_schema_find("model.family")->choices[family];
}

pt_family pt_hf_config_family(const json_t *config)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    for (pt_family family = PT_GPT2; type && family < PT_LENGTH(classes); family++)
        if (strcasecmp(type, pt_hf_config_type(family)) == 0)
            return family;
    return PT_NOT_IMPORTED;
}

/* For keys that have no field, or a rounded one. */
static double number_of(const pt_config *run, const char *key)
{
    return run->values[pt_schema_find(key) - pt_schema].number;
}

/* As importing reads it, which takes a quoted number too. */
static double number_in(const json_t *field)
{
    double number = json_number_value(field);
    return json_is_string(field) && !pt_scalar_number(json_string_value(field), &number) ? 0
                                                                                         : number;
}

/* A layer of a pattern is one sublayer, and one of transformers' is two. */
static int64_t count_layers(const pt_model_config *model)
{
    int64_t count = 0;
    for (int64_t i = 0; i < model->num_layers; i++)
        count += pt_layer_mlp(&model->layers[i]) != NULL;
    return pt_max(count, 1);
}

static json_t *dense_layers(const pt_model_config *model)
{
    json_t *list = json_array();
    for (int64_t i = 0, layer = 0; i < model->num_layers; i++) {
        if (pt_layer_has(&model->layers[i], PT_DENSE_MLP))
            json_array_append_new(list, json_integer(layer));
        layer += pt_layer_mlp(&model->layers[i]) != NULL;
    }
    return list;
}

static void write_gpt2(json_t *root, const pt_config *run)
{
    const pt_model_config *model = &run->model;
    int64_t positions = pt_max(model->max_position_embeddings, run->dataset.seq_length);
    json_object_del(root, "max_position_embeddings");
    WHOLE("n_embd", model->hidden_size);
    WHOLE("n_layer", count_layers(model));
    WHOLE("n_head", model->num_attention_heads);
    WHOLE("n_inner", model->ffn_hidden_size);
    WHOLE("n_positions", positions);
    TEXT("activation_function", activations[model->activation_func]);
    REAL("layer_norm_epsilon", model->layernorm_epsilon);
    FLAG("scale_attn_weights", model->softmax_scale != 1);
    REAL("resid_pdrop", model->hidden_dropout);
    REAL("embd_pdrop", model->embedding_dropout);
    REAL("attn_pdrop", model->attention_dropout);
}

static json_t *yarn_scaling(const pt_config *run, pt_family family)
{
    const pt_yarn_config *yarn = &run->model.yarn;
    json_t *root = json_object();
    TEXT("rope_type", "yarn");
    REAL("factor", yarn->factor);
    WHOLE("original_max_position_embeddings", yarn->original_context);
    REAL("beta_fast", yarn->beta_fast);
    REAL("beta_slow", yarn->beta_slow);
    if (!yarn->rounds_range)
        FLAG("truncate", false);

    const pt_yarn_keys *keys = pt_yarn_keys_of(family == PT_DEEPSEEK_V3);
    double mscale = number_of(run, keys->mscale), all_dim = number_of(run, keys->mscale_all_dim);
    if (all_dim != 0) {
        REAL("mscale", mscale);
        REAL("mscale_all_dim", all_dim);
    }
    double implied = mscale != 0 && all_dim != 0 ? pt_yarn_magnitude(yarn->factor, mscale) /
                                                       pt_yarn_magnitude(yarn->factor, all_dim)
                                                 : pt_yarn_magnitude(yarn->factor, 1);
    if (yarn->amplitude != implied)
        REAL("attention_factor", yarn->amplitude);
    return root;
}

static json_t *rope_scaling(const pt_config *run, pt_family family)
{
    const pt_model_config *model = &run->model;
    if (model->yarn.factor > 0)
        return yarn_scaling(run, family);
    bool is_linear = model->seq_len_interpolation_factor != 1;
    if (model->rope_scaling && !(is_linear && model->rope_scaling_factor == 1))
        return json_pack("{ss sf sf sf sI}", "rope_type", "llama3", "factor",
                         model->rope_scaling_factor, "low_freq_factor", model->low_freq_factor,
                         "high_freq_factor", model->high_freq_factor,
                         "original_max_position_embeddings", (json_int_t)model->old_context_len);
    if (is_linear)
        return json_pack("{ss sf}", "rope_type", "linear", "factor",
                         model->seq_len_interpolation_factor);
    return json_null();
}

/* Where the run has no window to write, an imported one stays only if it covers the sequence. */
static void drop_window(json_t *root, const pt_config *run, pt_family family, bool is_imported)
{
    enum { DEFAULT_WINDOW = 4096 };
    const json_t *field = json_object_get(root, "sliding_window");
    double window = field ? number_in(field) : DEFAULT_WINDOW;
    bool stays = is_imported && window >= (double)run->dataset.seq_length;
    if (!stays && family != PT_LLAMA && family != PT_DEEPSEEK_V3)
        SET("sliding_window", json_null());
    if (!stays)
        json_object_del(root, "use_sliding_window");
    const json_t *types = json_object_get(root, "layer_types");
    if (!stays || (int64_t)json_array_size(types) != count_layers(&run->model))
        json_object_del(root, "layer_types");
}

static void write_layer_types(json_t *root, const pt_model_config *model, pt_family family)
{
    json_t *types = json_array();
    json_int_t n_before = 0; /* All that older versions of Qwen read. */
    for (int64_t i = 0; i < model->num_layers; i++) {
        if (!pt_layer_attention(&model->layers[i]))
            continue;
        bool slides = pt_layer_attention(&model->layers[i])->has_window;
        n_before += !slides && n_before == (json_int_t)json_array_size(types);
        json_array_append_new(types, json_string(slides ? SLIDING_TYPE : FULL_TYPE));
    }
    SET("layer_types", types);
    if (family != PT_MISTRAL)
        WHOLE("max_window_layers", n_before);
}

static void write_window(json_t *root, const pt_config *run, pt_family family, bool is_imported)
{
    const pt_model_config *model = &run->model;
    bool is_dense_qwen = family == PT_QWEN2 || family == PT_QWEN3;
    bool lists = is_dense_qwen || (family == PT_MISTRAL && json_object_get(root, "layer_types"));
    if (!model->window || family == PT_LLAMA || family == PT_DEEPSEEK_V3 ||
        (pt_window_skips_layers(model) && !lists)) {
        drop_window(root, run, family, is_imported);
        return;
    }
    WHOLE("sliding_window", model->window);
    if (is_dense_qwen || family == PT_QWEN3_MOE)
        FLAG("use_sliding_window", true);
    if (lists)
        write_layer_types(root, model, family);
    else
        json_object_del(root, "layer_types");
}

static void write_deepseek(json_t *root, const pt_config *run)
{
    const pt_latent_config *latent = &run->model.latent;
    const pt_moe_config *moe = &run->model.moe;
    SET("q_lora_rank", latent->q_lora_rank ? json_integer(latent->q_lora_rank) : json_null());
    WHOLE("kv_lora_rank", latent->kv_lora_rank);
    WHOLE("qk_nope_head_dim", latent->qk_head_dim);
    WHOLE("qk_rope_head_dim", latent->qk_pos_emb_head_dim);
    WHOLE("v_head_dim", latent->v_head_dim);
    FLAG("rope_interleave", run->model.rotary_interleaved);
    WHOLE("num_nextn_predict_layers", 0);
    json_t *dense = dense_layers(&run->model);
    WHOLE("first_k_dense_replace", (json_int_t)json_array_size(dense));
    json_decref(dense);
    if (!moe->n_experts)
        return;
    /* transformers ranks groups by two experts even where all groups are eligible. */
    bool limits = moe->routing.top_groups < moe->routing.n_groups;
    WHOLE("n_group", limits ? moe->routing.n_groups : 1);
    WHOLE("topk_group", limits ? moe->routing.top_groups : 1);
    WHOLE("n_routed_experts", moe->n_experts);
    WHOLE("n_shared_experts", moe->shared_hidden_size / moe->ffn_hidden_size);
    WHOLE("moe_intermediate_size", moe->ffn_hidden_size);
    FLAG("norm_topk_prob", moe->routing.normalised);
    REAL("routed_scaling_factor", number_of(run, "model.moe.routing.scale"));
    TEXT("scoring_func", "sigmoid");
    TEXT("topk_method", "noaux_tc");
}

static void write_experts(json_t *root, const pt_model_config *model, pt_family family)
{
    const pt_moe_config *moe = &model->moe;
    WHOLE("num_experts_per_tok", moe->routing.top_k);
    if (family == PT_MIXTRAL) {
        WHOLE("num_local_experts", moe->n_experts);
        WHOLE("intermediate_size", moe->ffn_hidden_size);
    } else if (family == PT_QWEN3_MOE) {
        WHOLE("num_experts", moe->n_experts);
        WHOLE("moe_intermediate_size", moe->ffn_hidden_size);
        FLAG("norm_topk_prob", moe->routing.normalised);
        WHOLE("decoder_sparse_step", 1);
        SET("mlp_only_layers", dense_layers(model));
    }
}

static void write_decoder(json_t *root, const pt_config *run, pt_family family)
{
    const pt_model_config *model = &run->model;
    const json_t *context = json_object_get(root, "max_position_embeddings");
    double trained = (double)pt_max(model->max_position_embeddings, run->dataset.seq_length);
    if (!pt_json_odd_number(context))
        WHOLE("max_position_embeddings", (json_int_t)fmin(fmax(number_in(context), trained), 9e18));
    WHOLE("hidden_size", model->hidden_size);
    WHOLE("num_hidden_layers", count_layers(model));
    WHOLE("num_attention_heads", model->num_attention_heads);
    WHOLE("num_key_value_heads", model->num_query_groups);
    WHOLE("intermediate_size", model->ffn_hidden_size);
    TEXT("hidden_act", activations[model->activation_func]);
    REAL("rms_norm_eps", model->layernorm_epsilon);
    REAL("attention_dropout", model->attention_dropout);
    /* As transformers 4 spells them, which 5 reads too. */
    REAL("rope_theta", model->rotary_base);
    SET("rope_scaling", rope_scaling(run, family));

    if (family == PT_LLAMA || family == PT_QWEN3 || family == PT_QWEN3_MOE)
        FLAG("attention_bias", model->qkv_bias || model->attention_output_bias);
    if (family == PT_LLAMA)
        FLAG("mlp_bias", model->mlp_bias);
    if (family == PT_DEEPSEEK_V3)
        write_deepseek(root, run);
    else
        WHOLE("head_dim", model->kv_channels);
    if (model->moe.n_experts)
        write_experts(root, model, family);
}

/* Left out, each would be that of the family's own tokenizer. */
static void write_special_tokens(json_t *root, const pt_config *run, bool has_imported)
{
    static const char *const names[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (!json_object_get(root, names[i]))
            SET(names[i], json_null());
    if (!has_imported && run->dataset.eod_id >= 0)
        WHOLE("eos_token_id", run->dataset.eod_id);
}

const char *pt_hf_config_dump(pt_arena *arena, const json_t *root)
{
    for (int digits = 15;; digits++) {
        size_t flags = JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(digits);
        size_t bytes = json_dumpb(root, NULL, 0, flags);
        char *text = PT_NEW(arena, char, bytes + 2);
        text[json_dumpb(root, text, bytes, flags)] = '\n';
        json_t *again = json_loads(text, 0, NULL);
        bool is_exact = digits == 17 || json_equal(again, root);
        json_decref(again);
        if (!is_exact)
            continue;
        pt_json_restore_numbers(text);
        return text;
    }
}

const char *pt_hf_config_text(pt_arena *arena, const pt_config *run, pt_family family,
                              const json_t *imported, bool keeps_architecture, pt_dtype dtype)
{
    bool is_imported = pt_hf_config_family(imported) == family;
    json_t *root = pt_hf_members_copy(imported, is_imported);
    if (!is_imported)
        write_special_tokens(root, run, imported != NULL);

    TEXT("model_type", pt_hf_config_type(family));
    SET("architectures", json_pack("[s]", classes[family]));
    TEXT("dtype", dtype == PT_BF16 ? "bfloat16" : "float32");
    json_object_set(root, "torch_dtype", json_object_get(root, "dtype"));
    WHOLE("vocab_size", run->model.vocab_size);
    FLAG("tie_word_embeddings", run->model.share_embeddings_and_output_weights);
    if (family == PT_GPT2) {
        write_gpt2(root, run);
    } else {
        write_decoder(root, run, family);
        write_window(root, run, family, is_imported);
        pt_hf_members_keep_rope(json_object_get(root, "rope_scaling"), imported);
    }
    if (keeps_architecture)
        pt_hf_members_restore(root, arena, imported);
    const char *text = pt_hf_config_dump(arena, root);
    json_decref(root);
    return text;
}
