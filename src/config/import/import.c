/* Takes the architecture from a Hugging Face folder's config.json, as transformers reads it. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/count.h"
#include "base/file.h"
#include "base/json.h"
#include "config/import/importer.h"
#include "config/layers.h"
#include "config/resolve/folders.h"
#include "config/windows.h"
#include "config/yarn.h"

/* transformers' values for the fields that a file leaves out. The later of two wins. */
#define DECODER_DEFAULTS                                                                           \
    "{\"hidden_size\": 4096, \"num_hidden_layers\": 32, \"num_attention_heads\": 32,"              \
    "\"hidden_act\": \"silu\", \"rms_norm_eps\": 1e-6, \"tie_word_embeddings\": false,"            \
    "\"attention_dropout\": 0, \"rope_theta\": 10000,"
#define QWEN_DEFAULTS                                                                              \
    DECODER_DEFAULTS "\"vocab_size\": 151936, \"intermediate_size\": 22016,"                       \
                     "\"num_key_value_heads\": 32, \"max_position_embeddings\": 32768,"            \
                     "\"sliding_window\": 4096, \"max_window_layers\": 28"
static const char *const defaults[] = {
    [PT_GPT2] = "{\"vocab_size\": 50257, \"n_positions\": 1024, \"n_embd\": 768, \"n_layer\": 12,"
                "\"n_head\": 12, \"activation_function\": \"gelu_new\", \"resid_pdrop\": 0.1,"
                "\"embd_pdrop\": 0.1, \"attn_pdrop\": 0.1, \"layer_norm_epsilon\": 1e-5,"
                "\"scale_attn_weights\": true, \"eos_token_id\": 50256,"
                "\"tie_word_embeddings\": true}",
    [PT_LLAMA] = (DECODER_DEFAULTS "\"vocab_size\": 32000, \"intermediate_size\": 11008,"
                                   "\"max_position_embeddings\": 2048, \"eos_token_id\": 2}"),
    [PT_MISTRAL] = (DECODER_DEFAULTS "\"vocab_size\": 32000, \"intermediate_size\": 14336,"
                                     "\"num_key_value_heads\": 8, \"sliding_window\": 4096,"
                                     "\"max_position_embeddings\": 131072, \"eos_token_id\": 2}"),
    [PT_QWEN2] = (QWEN_DEFAULTS "}"),
    [PT_QWEN3] = (QWEN_DEFAULTS ", \"head_dim\": 128}"),
    [PT_MIXTRAL] = (DECODER_DEFAULTS "\"vocab_size\": 32000, \"intermediate_size\": 14336,"
                                     "\"num_key_value_heads\": 8, \"eos_token_id\": 2,"
                                     "\"max_position_embeddings\": 131072,"
                                     "\"rms_norm_eps\": 1e-5, \"rope_theta\": 1e6,"
                                     "\"num_local_experts\": 8, \"num_experts_per_tok\": 2,"
                                     "\"router_aux_loss_coef\": 1e-3}"),
    [PT_QWEN3_MOE] = (QWEN_DEFAULTS ", \"hidden_size\": 2048, \"intermediate_size\": 6144,"
                                    "\"num_hidden_layers\": 24, \"num_key_value_heads\": 4,"
                                    "\"num_experts\": 128, \"num_experts_per_tok\": 8,"
                                    "\"moe_intermediate_size\": 768, \"decoder_sparse_step\": 1,"
                                    "\"router_aux_loss_coef\": 1e-3}"),
    /* transformers has no balancing loss for it, so that coefficient is the paper's. */
    [PT_DEEPSEEK_V3] = (DECODER_DEFAULTS "\"vocab_size\": 129280, \"hidden_size\": 7168,"
                                         "\"intermediate_size\": 18432, \"num_hidden_layers\": 61,"
                                         "\"num_attention_heads\": 128, \"eos_token_id\": 1,"
                                         "\"max_position_embeddings\": 4096, \"q_lora_rank\": 1536,"
                                         "\"kv_lora_rank\": 512, \"qk_nope_head_dim\": 128,"
                                         "\"qk_rope_head_dim\": 64, \"v_head_dim\": 128,"
                                         "\"rope_interleave\": true, \"first_k_dense_replace\": 3,"
                                         "\"n_routed_experts\": 256, \"n_shared_experts\": 1,"
                                         "\"moe_intermediate_size\": 2048, \"n_group\": 8,"
                                         "\"topk_group\": 4, \"num_experts_per_tok\": 8,"
                                         "\"routed_scaling_factor\": 2.5, \"norm_topk_prob\": true,"
                                         "\"aux_loss_alpha\": 1e-4}"),
};

static void import_activation(pt_importer *im, const char *name)
{
    static const char *const ours[][2] = {
        {"silu", "silu"},
        {"swish", "silu"},
        {"gelu", "gelu"},
        {"gelu_python", "gelu"},
        {"gelu_new", "fast_gelu"},
        {"gelu_pytorch_tanh", "fast_gelu"},
        {"gelu_fast", "fast_gelu"},
        {"quick_gelu", "quick_gelu"},
        {"gelu_accurate", "fast_gelu"},
        {"gelu_python_tanh", "fast_gelu"},
        {"relu", "relu"},
        {"relu2", "squared_relu"},
    };
    const json_t *field = pt_import_member(im->root, name);
    for (int i = 0; i < PT_LENGTH(ours); i++)
        if (json_is_string(field) && strcmp(json_string_value(field), ours[i][0]) == 0) {
            pt_import_fix(im, "model.activation_func", name, ours[i][1]);
            return;
        }
    pt_import_refuse_field(im, name, field);
}

static void import_biases(pt_importer *im, bool qkv, bool output, bool mlp)
{
    const char *source = "its biases";
    /* Where attention and the MLP differ, no value of add_bias_linear describes the model. */
    bool written_on = pt_settings_turned_on(im->settings, "model.add_bias_linear");
    pt_import_flag(im, "model.add_bias_linear", source, written_on ? output && mlp : output || mlp);
    if (!(qkv && output))
        pt_import_flag(im, "model.add_qkv_bias", source, qkv);
    pt_import_flag(im, "model.qkv_bias", source, qkv);
    pt_import_flag(im, "model.attention_output_bias", source, output);
    pt_import_flag(im, "model.mlp_bias", source, mlp);
}

static void import_gpt2(pt_importer *im)
{
    static const char *const sizes[][3] = {
        {"model.hidden_size", "hidden_size", "n_embd"},
        {"model.num_layers", "num_hidden_layers", "n_layer"},
        {"model.num_attention_heads", "num_attention_heads", "n_head"},
        {"model.max_position_embeddings", "max_position_embeddings", "n_positions"},
    };
    pt_settings *s = im->settings;
    for (int i = 0; i < PT_LENGTH(sizes); i++)
        pt_import_field(im, sizes[i][0], im->root,
                        sizes[i][pt_import_member(im->root, sizes[i][1]) ? 1 : 2]);
    double hidden = GET("model.hidden_size"), heads = GET("model.num_attention_heads");
    pt_import_field_or(im, "model.ffn_hidden_size", "n_inner", 4 * hidden);
    pt_import_field_or(im, "model.num_query_groups", "the number of heads", heads);
    pt_import_field_or(im, "model.kv_channels", "n_embd / n_head", hidden / heads);
    pt_import_field(im, "model.layernorm_epsilon", im->root, "layer_norm_epsilon");
    import_activation(im, "activation_function");
    import_biases(im, true, true, true);
    pt_import_fix(im, "model.position_embedding_type", "model_type", "learned_absolute");
    pt_import_suggest_field(im, "model.hidden_dropout", "resid_pdrop");
    pt_import_suggest_field(im, "model.attention_dropout", "attn_pdrop");
    /* As in Megatron, a hidden_dropout that the user wrote covers the embeddings too. */
    if (!pt_settings_at(im->settings, "model.hidden_dropout")->written)
        pt_import_suggest_field(im, "model.embedding_dropout", "embd_pdrop");
    if (pt_import_says(im, "scale_attn_by_inverse_layer_idx"))
        pt_import_refuse_field(im, "scale_attn_by_inverse_layer_idx", json_true());
}

/* A 1 for each layer that slides if the model has a window. Loaded through AutoModel, a Mistral
 * follows its layer_types too. */
static const char *sliding_layers(pt_importer *im, const json_t *types, size_t n_layers)
{
    pt_settings *s = im->settings;
    bool is_dense_qwen = im->family == PT_QWEN2 || im->family == PT_QWEN3;
    bool is_listed = types && (is_dense_qwen || im->family == PT_MISTRAL);
    double first =
        is_dense_qwen ? json_number_value(pt_import_member(im->root, "max_window_layers")) : 0;
    size_t count = is_listed ? json_array_size(types) : n_layers;
    char *marks = PT_NEW(s->arena, char, count + 1);
    for (size_t i = 0; i < count; i++) {
        bool slides = is_listed
                          ? strcmp(pt_import_text(s, json_array_get(types, i)), SLIDING_TYPE) == 0
                          : (double)i >= first;
        marks[i] = slides ? '1' : '0';
    }
    return marks;
}

static void import_window(pt_importer *im)
{
    pt_settings *s = im->settings;
    const json_t *types = pt_import_member(im->root, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = pt_import_text(s, json_array_get(types, i));
        if (strcmp(type, SLIDING_TYPE) != 0 && strcmp(type, FULL_TYPE) != 0) {
            pt_import_refuse_field(im, "one of layer_types", json_array_get(types, i));
            return;
        }
    }
    bool is_qwen = im->family == PT_QWEN2 || im->family == PT_QWEN3 || im->family == PT_QWEN3_MOE;
    bool is_on = im->family == PT_MISTRAL || im->family == PT_MIXTRAL ||
                 (is_qwen && pt_import_says(im, "use_sliding_window"));
    size_t n_layers = (size_t)fmin(GET("model.num_layers"), PT_MAX_LAYERS);
    const char *marks = sliding_layers(im, types, n_layers);
    if (!is_on || !pt_import_member(im->root, "sliding_window") || !strchr(marks, '1'))
        return;
    if (strlen(marks) != n_layers) {
        pt_import_refuse(
            im,
            FORMAT("layer_types lists %zu layers, but the model has %zu", strlen(marks), n_layers),
            "Correct config.json.");
        return;
    }
    pt_import_field(im, "imported.sliding_window", im->root, "sliding_window");
    s->imported_windows = marks;
}

static void import_latents(pt_importer *im)
{
    pt_settings *s = im->settings;
    pt_import_field_or(im, "model.q_lora_rank", "q_lora_rank", 0);
    pt_import_field(im, "model.kv_lora_rank", im->root, "kv_lora_rank");
    pt_import_field(im, "model.qk_head_dim", im->root, "qk_nope_head_dim");
    pt_import_field(im, "model.qk_pos_emb_head_dim", im->root, "qk_rope_head_dim");
    pt_import_field(im, "model.v_head_dim", im->root, "v_head_dim");
    /* transformers does not pass rms_norm_eps on to these norms. */
    pt_import_fix(im, "imported.latent_epsilon", "model_type", "1e-6");
    const json_t *groups = pt_import_member(im->root, "num_key_value_heads");
    if (groups && !json_equal(groups, pt_import_member(im->root, "num_attention_heads")))
        pt_import_refuse(
            im,
            FORMAT("num_key_value_heads is %s, but latent attention has a key for each head",
                   pt_import_text(s, groups)),
            "Set it to num_attention_heads in config.json.");
    if (pt_import_says(im, "attention_bias"))
        pt_import_refuse_field(im, "attention_bias", pt_import_member(im->root, "attention_bias"));
}

static bool norms_heads(const pt_importer *im)
{
    return im->family == PT_QWEN3 || im->family == PT_QWEN3_MOE;
}

static double softmax_scale(pt_importer *im)
{
    pt_settings *s = im->settings;
    if (im->family == PT_GPT2 && !pt_import_says(im, "scale_attn_weights"))
        return 1;
    if (im->family != PT_DEEPSEEK_V3)
        return 1 / sqrt(GET("model.kv_channels"));
    double factor = GET("model.rope_type") * GET("model.rotary_scaling_factor");
    return pow(pt_yarn_magnitude(factor, GET("model.mscale_all_dim")), 2) /
           sqrt(GET("model.qk_head_dim") + GET("model.qk_pos_emb_head_dim"));
}

static void import_decoder(pt_importer *im)
{
    pt_settings *s = im->settings;
    pt_import_field(im, "model.hidden_size", im->root, "hidden_size");
    pt_import_field(im, "model.num_layers", im->root, "num_hidden_layers");
    pt_import_field(im, "model.num_attention_heads", im->root, "num_attention_heads");
    double hidden = GET("model.hidden_size"), heads = GET("model.num_attention_heads");
    if (im->family == PT_DEEPSEEK_V3) {
        import_latents(im);
    } else {
        pt_import_field_or(im, "model.num_query_groups", "num_key_value_heads", heads);
        pt_import_field_or(im, "model.kv_channels", "head_dim", floor(hidden / heads));
    }
    pt_import_field(im, "model.layernorm_epsilon", im->root, "rms_norm_eps");
    import_activation(im, "hidden_act");
    bool biased =
        (im->family == PT_LLAMA || norms_heads(im)) && pt_import_says(im, "attention_bias");
    import_biases(im, biased || im->family == PT_QWEN2, biased,
                  im->family == PT_LLAMA && pt_import_says(im, "mlp_bias"));
    pt_import_suggest(im, "model.hidden_dropout", "model_type", NULL);
    pt_import_suggest_field(im, "model.attention_dropout", "attention_dropout");
    if (pt_import_member(im->root, "pad_token_id"))
        pt_import_suggest_field(im, "imported.pad_token_id", "pad_token_id");
    pt_import_rope(im);
    import_window(im);
}

/* Where every layer has experts, and their width has its own key, this one describes nothing. */
static void import_mlp_width(pt_importer *im)
{
    pt_settings *s = im->settings;
    bool has_mlp = !s->imported_experts || strchr(s->imported_experts, '0') ||
                   pt_settings_at(s, EXPERTS_KEY)->number == 0;
    if (!has_mlp && pt_settings_at(s, "model.moe_ffn_hidden_size")->written)
        pt_import_excuse(im, "model.ffn_hidden_size");
    pt_import_field(im, "model.ffn_hidden_size", im->root, "intermediate_size");
}

static void import_model(pt_importer *im)
{
    pt_settings *s = im->settings;
    bool gpt2 = im->family == PT_GPT2, latent = im->family == PT_DEEPSEEK_V3;
    s->read_doubt = false;
    (gpt2 ? import_gpt2 : import_decoder)(im);
    pt_import_field_or(im, "model.softmax_scale", "the head's width", softmax_scale(im));
    pt_import_field(im, "model.vocab_size", im->root, "vocab_size");
    pt_import_field(im, "model.share_embeddings_and_output_weights", im->root,
                    "tie_word_embeddings");
    pt_import_fix(im, "model.normalization", "model_type", gpt2 ? "LayerNorm" : "RMSNorm");
    pt_import_flag(im, "model.gated_linear_unit", "model_type", !gpt2);
    pt_import_flag(im, "model.qk_layernorm", "model_type", norms_heads(im) || latent);
    pt_import_flag(im, LATENT_KEY, "model_type", latent);
    pt_import_flag(im, "model.layernorm_zero_centered_gamma", "model_type", false);
    pt_import_experts(im);
    if (!gpt2)
        import_mlp_width(im);

    const json_t *eos = pt_import_member(im->root, "eos_token_id");
    eos = json_is_array(eos) ? json_array_get(eos, 0) : eos;
    if (eos)
        pt_import_suggest(im, "imported.eos_token_id", "eos_token_id", eos);
}

static bool open_model(pt_importer *im, const char *folder)
{
    pt_settings *s = im->settings;
    const char *given = s->request->config_json;
    if (!given && access(folder, F_OK) != 0) {
        /* A rule refuses a URL as such. */
        s->model_unseen = !pt_file_is_url(folder);
        return false;
    }
    size_t bytes = given ? strlen(given) : 0;
    const char *text = given ? given : pt_tree_read_file(s->arena, im->place.file, &bytes);
    if (!text) {
        pt_import_refuse(im, FORMAT("cannot be read: %s", strerror(errno)),
                         "Set " FOLDER_KEY " to a Hugging Face folder, which holds a config.json, "
                         "or to checkpoints that ptrain saved.");
        return false;
    }
    json_error_t error;
    im->root = pt_json_parse(text, bytes, JSON_DECODE_INT_AS_REAL, &error);
    if (!im->root) {
        im->place.line = (int)pt_max(error.line, 0);
        pt_import_refuse(im, FORMAT("not valid JSON: %s", error.text),
                         "Correct it, or download it again.");
        return false;
    }
    pt_import_respell(s, im->root);
    pt_import_field(im, "model.family", im->root, "model_type");
    im->family = (pt_family)GET("model.family");
    return im->family != PT_NOT_IMPORTED;
}

void pt_settings_import(pt_settings *s)
{
    const pt_value *folder = pt_settings_at(s, FOLDER_KEY);
    if (!folder->set && !folder->in_doubt)
        return;
    bool is_on_disk = !folder->in_doubt && !s->request->config_json, is_run = false;
    const char *stand_in = is_on_disk ? pt_settings_base_stand_in(s, &is_run) : NULL;
    if (!stand_in)
        is_run = is_on_disk && pt_import_is_run(s, folder->text);
    *pt_settings_at(s, is_run ? "checkpoint.pretrained_run" : "checkpoint.pretrained_model") =
        *folder;
    if (is_run)
        return;
    pt_importer im = {.settings = s,
                      .place.file =
                          stand_in ? FORMAT("%s/imported.config.json", stand_in)
                                   : FORMAT("%s/config.json", folder->set ? folder->text : "")};
    if (!folder->in_doubt && open_model(&im, stand_in ? stand_in : folder->text)) {
        pt_import_check_extras(&im, is_on_disk && !stand_in ? folder->text : NULL);
        json_t *fallbacks = json_loads(defaults[im.family], 0, NULL);
        json_object_update_missing(im.root, fallbacks);
        json_decref(fallbacks);
        import_model(&im);
    } else {
        for (int i = 0; i < pt_schema_count; i++)
            s->values[i].in_doubt |= pt_key_is_imported(&pt_schema[i]) && !s->values[i].written;
    }
    json_decref(im.root);
}
