/* Takes the architecture from a Hugging Face folder's config.json, as transformers reads it. */
#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/count.h"
#include "base/text.h"
#include "config/settings.h"

#define FOLDER_KEY "checkpoint.pretrained_checkpoint"

/* transformers' values for the fields that a file leaves out. */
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
};

typedef struct {
    pt_settings *settings;
    pt_node place; /* Of config.json. */
    json_t *root;
    pt_family family;
} importer;

static void refuse(importer *im, const char *message, const char *fix)
{
    pt_settings_report(im->settings, "imported-model", FOLDER_KEY, &im->place, message, fix);
}

static const char *text_of(pt_settings *s, const json_t *value)
{
    if (json_is_string(value))
        return FORMAT("%s", json_string_value(value));
    if (json_is_number(value))
        return FORMAT("%s", pt_text_exact(json_number_value(value)).text);
    char text[120] = "null";
    size_t bytes = value ? json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY) : strlen(text);
    return bytes > sizeof text ? "set" : FORMAT("%.*s", (int)bytes, text);
}

static void refuse_field(importer *im, const char *name, const json_t *value)
{
    pt_settings *s = im->settings;
    refuse(im, FORMAT("%s is %s, which ptrain does not implement", name, text_of(s, value)),
           "Start from a model without it.");
}

/* NULL for a null too. */
static json_t *member(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

static bool truthy(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_object_size(value) ||
           json_string_length(value);
}

static bool says(const importer *im, const char *name)
{
    return truthy(member(im->root, name));
}

/* Fills `value`, or reports the field and puts the key in doubt. */
static bool parse(importer *im, const char *key, const char *name, const char *text,
                  pt_value *value)
{
    pt_settings *s = im->settings;
    const char *wanted = pt_settings_parse(s->arena, pt_schema_find(key),
                                           &(pt_node){.kind = PT_SCALAR, .text = text}, value);
    if (wanted) {
        refuse(im, FORMAT("%s is %s, but ptrain takes %s", name, text, wanted),
               "Start from another model, or correct config.json if it is damaged.");
        pt_settings_at(s, key)->in_doubt = true;
    }
    return !wanted;
}

/* A part of the architecture, which a written key may repeat but not contradict. */
static void fix(importer *im, const char *key, const char *name, const char *text)
{
    pt_settings *s = im->settings;
    pt_value *value = pt_settings_at(s, key), imported = {0};
    if (!parse(im, key, name, text, &imported))
        return;
    /* People round constants such as 128^-0.5. */
    double slack = pt_schema_find(key)->type == PT_REAL ? 1e-6 * imported.number : 0;
    if (value->written && !value->in_doubt && fabs(value->number - imported.number) > slack)
        pt_settings_report(s, "architecture", FORMAT("%s " FOLDER_KEY, key), NULL,
                           FORMAT("%s is %s, but %s makes it %s (%s)", key,
                                  pt_settings_show(s, key, value), im->place.file,
                                  pt_settings_show(s, key, &imported), name),
                           FORMAT("Remove %s: the imported model supplies it.", key));
    imported.written = value->written;
    *value = imported;
}

static void fix_field(importer *im, const char *key, const json_t *object, const char *name)
{
    fix(im, key, name, text_of(im->settings, member(object, name)));
}

static void fix_flag(importer *im, const char *key, const char *name, bool flag)
{
    fix(im, key, name, flag ? "true" : "false");
}

/* A field that the others determine where it is null. */
static void fix_or(importer *im, const char *key, const char *name, double otherwise)
{
    if (member(im->root, name))
        fix_field(im, key, im->root, name);
    else if (im->settings->read_doubt)
        pt_settings_at(im->settings, key)->in_doubt = true;
    else
        fix(im, key, name, pt_text_exact(otherwise).text);
}

/* A default, which a written key replaces. A null or an absent field gives 0. */
static void suggest(importer *im, const char *key, const char *name, const json_t *field)
{
    pt_value *value = pt_settings_at(im->settings, key), imported = {0};
    if (!value->written &&
        parse(im, key, name, field ? text_of(im->settings, field) : "0", &imported))
        *value = imported;
}

static void suggest_field(importer *im, const char *key, const char *name)
{
    suggest(im, key, name, member(im->root, name));
}

static void import_activation(importer *im, const char *name)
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
    const json_t *field = member(im->root, name);
    for (int i = 0; i < PT_LENGTH(ours); i++)
        if (json_is_string(field) && strcmp(json_string_value(field), ours[i][0]) == 0) {
            fix(im, "model.activation_func", name, ours[i][1]);
            return;
        }
    refuse_field(im, name, field);
}

static void import_biases(importer *im, bool qkv, bool output, bool mlp)
{
    const char *source = "its biases";
    /* Where attention and the MLP differ, no value of add_bias_linear describes the model. */
    bool written_on = pt_settings_turned_on(im->settings, "model.add_bias_linear");
    fix_flag(im, "model.add_bias_linear", source, written_on ? output && mlp : output || mlp);
    if (!(qkv && output))
        fix_flag(im, "model.add_qkv_bias", source, qkv);
    fix_flag(im, "model.qkv_bias", source, qkv);
    fix_flag(im, "model.attention_output_bias", source, output);
    fix_flag(im, "model.mlp_bias", source, mlp);
}

static void import_gpt2(importer *im)
{
    static const char *const sizes[][3] = {
        {"model.hidden_size", "hidden_size", "n_embd"},
        {"model.num_layers", "num_hidden_layers", "n_layer"},
        {"model.num_attention_heads", "num_attention_heads", "n_head"},
        {"model.max_position_embeddings", "max_position_embeddings", "n_positions"},
    };
    pt_settings *s = im->settings;
    for (int i = 0; i < PT_LENGTH(sizes); i++)
        fix_field(im, sizes[i][0], im->root, sizes[i][member(im->root, sizes[i][1]) ? 1 : 2]);
    double hidden = GET("model.hidden_size"), heads = GET("model.num_attention_heads");
    fix_or(im, "model.ffn_hidden_size", "n_inner", 4 * hidden);
    fix_or(im, "model.num_query_groups", "the number of heads", heads);
    fix_or(im, "model.kv_channels", "n_embd / n_head", hidden / heads);
    fix_field(im, "model.layernorm_epsilon", im->root, "layer_norm_epsilon");
    import_activation(im, "activation_function");
    import_biases(im, true, true, true);
    suggest_field(im, "model.hidden_dropout", "resid_pdrop");
    suggest_field(im, "model.attention_dropout", "attn_pdrop");
    /* As in Megatron, a hidden_dropout that the user wrote covers the embeddings too. */
    if (!pt_settings_at(im->settings, "model.hidden_dropout")->written)
        suggest_field(im, "model.embedding_dropout", "embd_pdrop");
    if (says(im, "scale_attn_by_inverse_layer_idx"))
        refuse_field(im, "scale_attn_by_inverse_layer_idx", json_true());
}

/* transformers 4 has rope_scaling beside rope_theta; 5 has both within rope_parameters. */
static void import_rope(importer *im)
{
    const char *name = says(im, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const json_t *rope = member(im->root, name), *root = im->root;
    bool by_layer_type = member(rope, "full_attention") || member(rope, "sliding_attention");
    if (by_layer_type || (rope && !json_is_object(rope)))
        refuse_field(im, name, rope);

    const json_t *kind = member(rope, member(rope, "rope_type") ? "rope_type" : "type");
    const char *type = kind ? text_of(im->settings, kind) : "default";
    bool linear = strcmp(type, "linear") == 0, llama3 = strcmp(type, "llama3") == 0;
    if (!linear && !llama3 && strcmp(type, "default") != 0)
        refuse_field(im, "rope_type", kind);
    const char *share = "partial_rotary_factor";
    const json_t *rotated = member(member(rope, share) ? rope : root, share);
    if (rotated && json_number_value(rotated) != 1)
        refuse_field(im, share, rotated);

    fix_field(im, "model.rotary_base", member(rope, "rope_theta") ? rope : root, "rope_theta");
    fix(im, "model.rotary_percent", "model_type", "1");
    fix_flag(im, "model.rotary_interleaved", "model_type", false);
    fix_flag(im, "model.rope_scaling", "rope_type", llama3);
    if (linear)
        fix_field(im, "model.seq_len_interpolation_factor", rope, "factor");
    else
        fix(im, "model.seq_len_interpolation_factor", "rope_type", "1");
    if (!llama3)
        return;
    const char *context = "original_max_position_embeddings";
    fix_field(im, "model.rope_scaling_factor", rope, "factor");
    fix_field(im, "model.low_freq_factor", rope, "low_freq_factor");
    fix_field(im, "model.high_freq_factor", rope, "high_freq_factor");
    if (member(root, context) || member(rope, context))
        fix_field(im, "model.old_context_len", member(root, context) ? root : rope, context);
    else
        fix_field(im, "model.old_context_len", root, "max_position_embeddings");
}

static void import_window(importer *im)
{
    pt_settings *s = im->settings;
    const json_t *types = member(im->root, "layer_types");
    bool some_slide = !types && json_number_value(member(im->root, "max_window_layers")) <
                                    GET("model.num_layers");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = text_of(s, json_array_get(types, i));
        if (strcmp(type, "sliding_attention") == 0) {
            some_slide = true;
        } else if (strcmp(type, "full_attention") != 0) {
            refuse_field(im, "one of layer_types", json_array_get(types, i));
            return;
        }
    }
    bool slides = im->family == PT_MISTRAL ||
                  (im->family != PT_LLAMA && some_slide && says(im, "use_sliding_window"));
    if (slides && member(im->root, "sliding_window"))
        fix_field(im, "imported.sliding_window", im->root, "sliding_window");
}

static void import_decoder(importer *im)
{
    pt_settings *s = im->settings;
    fix_field(im, "model.hidden_size", im->root, "hidden_size");
    fix_field(im, "model.num_layers", im->root, "num_hidden_layers");
    fix_field(im, "model.num_attention_heads", im->root, "num_attention_heads");
    fix_field(im, "model.ffn_hidden_size", im->root, "intermediate_size");
    double hidden = GET("model.hidden_size"), heads = GET("model.num_attention_heads");
    fix_or(im, "model.num_query_groups", "num_key_value_heads", heads);
    fix_or(im, "model.kv_channels", "head_dim", floor(hidden / heads));
    fix_field(im, "model.layernorm_epsilon", im->root, "rms_norm_eps");
    import_activation(im, "hidden_act");
    bool biased = (im->family == PT_LLAMA || im->family == PT_QWEN3) && says(im, "attention_bias");
    import_biases(im, biased || im->family == PT_QWEN2, biased,
                  im->family == PT_LLAMA && says(im, "mlp_bias"));
    suggest(im, "model.hidden_dropout", "model_type", NULL);
    suggest_field(im, "model.attention_dropout", "attention_dropout");
    if (member(im->root, "pad_token_id"))
        suggest_field(im, "imported.pad_token_id", "pad_token_id");
    import_rope(im);
    import_window(im);
}

static void import_model(importer *im)
{
    static const char *const unimplemented[] = {"quantization_config", "add_cross_attention",
                                                "pruned_heads", "use_bidirectional_attention"};
    pt_settings *s = im->settings;
    for (int i = 0; i < PT_LENGTH(unimplemented); i++)
        if (says(im, unimplemented[i]))
            refuse_field(im, unimplemented[i], member(im->root, unimplemented[i]));
    if (json_is_false(member(im->root, "is_causal")))
        refuse_field(im, "is_causal", json_false());

    bool gpt2 = im->family == PT_GPT2;
    s->read_doubt = false;
    (gpt2 ? import_gpt2 : import_decoder)(im);
    fix_or(im, "model.softmax_scale", "the head's width",
           gpt2 && !says(im, "scale_attn_weights") ? 1 : 1 / sqrt(GET("model.kv_channels")));
    fix_field(im, "model.vocab_size", im->root, "vocab_size");
    fix_field(im, "model.share_embeddings_and_output_weights", im->root, "tie_word_embeddings");
    fix(im, "model.normalization", "model_type", gpt2 ? "LayerNorm" : "RMSNorm");
    fix(im, "model.position_embedding_type", "model_type", gpt2 ? "learned_absolute" : "rope");
    fix_flag(im, "model.gated_linear_unit", "model_type", !gpt2);
    fix_flag(im, "model.qk_layernorm", "model_type", im->family == PT_QWEN3);
    fix_flag(im, "model.layernorm_zero_centered_gamma", "model_type", false);

    const json_t *eos = member(im->root, "eos_token_id");
    eos = json_is_array(eos) ? json_array_get(eos, 0) : eos;
    if (eos)
        suggest(im, "imported.eos_token_id", "eos_token_id", eos);
}

static bool open_model(importer *im, const char *folder)
{
    pt_settings *s = im->settings;
    if (access(folder, F_OK) != 0) {
        s->model_unseen = true;
        return false;
    }
    size_t bytes;
    const char *text = pt_tree_read_file(s->arena, im->place.file, &bytes);
    if (!text) {
        refuse(im, FORMAT("cannot be read: %s", strerror(errno)),
               "Set " FOLDER_KEY " to a Hugging Face folder, which holds a config.json.");
        return false;
    }
    size_t mark = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;
    im->root = json_loadb(text + mark, bytes - mark, JSON_DECODE_INT_AS_REAL, &error);
    if (!im->root) {
        im->place.line = (int)pt_max(error.line, 0);
        refuse(im, FORMAT("not valid JSON: %s", error.text), "Download the file again.");
        return false;
    }
    fix_field(im, "model.family", im->root, "model_type");
    im->family = (pt_family)GET("model.family");
    return im->family != PT_NOT_IMPORTED;
}

/* The fields from attention_backend on say how a model is run, except for the derived ones. */
static bool is_architecture(const pt_key *row)
{
    return pt_key_within(row->name, "model") && row->offset != PT_NO_FIELD &&
           (!row->help || row->offset < (ptrdiff_t)offsetof(pt_config, model.attention_backend));
}

void pt_settings_import(pt_settings *s)
{
    const pt_value *folder = pt_settings_at(s, FOLDER_KEY);
    if (!folder->set && !folder->in_doubt)
        return;
    importer im = {.settings = s,
                   .place.file = FORMAT("%s/config.json", folder->set ? folder->text : "")};
    if (!folder->in_doubt && open_model(&im, folder->text)) {
        json_t *fallbacks = json_loads(defaults[im.family], 0, NULL);
        json_object_update_missing(im.root, fallbacks);
        json_decref(fallbacks);
        import_model(&im);
    } else {
        for (int i = 0; i < pt_schema_count; i++) {
            const pt_key *row = &pt_schema[i];
            bool supplied = is_architecture(row) || pt_key_within(row->name, "imported");
            s->values[i].in_doubt |= supplied && !s->values[i].written;
        }
    }
    json_decref(im.root);
}
