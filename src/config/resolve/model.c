/* Computes the defaults and derived values of the model's architecture. */
#include <math.h>
#include <string.h>

#include "config/bridge/gemma.h"
#include "config/layers.h"
#include "config/longrope.h"
#include "config/pipeline.h"
#include "config/resolve/formulas.h"
#include "config/yaml/scalar.h"

static double pattern_length(pt_settings *s)
{
    const char *pattern = pt_settings_read(s, "model.hybrid_layer_pattern")->text;
    return pattern ? (double)strlen(pattern) : 0;
}

static double round_up(double count, double multiple)
{
    return ceil(count / multiple) * multiple;
}

/* Only these tokenizers read tokenizer.vocab_size. The others take their size from their files,
 * though Bridge's recipes leave a number in the key. */
static bool tokenizer_takes_size(pt_settings *s)
{
    const char *type = pt_settings_at(s, "tokenizer.tokenizer_type")->text;
    return !type || pt_scalar_same_name(type, "NullTokenizer") ||
           pt_scalar_same_name(type, "NullMultimodalTokenizer") ||
           pt_scalar_same_name(type, "TikTokenizer");
}

/* In a saved file, should_pad_vocab says that vocab_size already is the tokenizer's. */
static void resolve_vocabulary(pt_settings *s)
{
    bool pads = ON("model.should_pad_vocab"), replaces = ON("tokenizer.use_tokenizer_vocab_size");
    bool takes_size = tokenizer_takes_size(s);
    if (!takes_size)
        *pt_settings_at(s, "tokenizer.vocab_size") = (pt_value){0};
    if (pt_settings_may_be_set(s, "checkpoint.pretrained_model"))
        return;
    if (!takes_size && !pt_settings_may_be_set(s, "model.vocab_size")) {
        pt_settings_at(s, "model.vocab_size")->in_doubt = true;
        pt_settings_report(s, "missing-key", "model.vocab_size tokenizer.tokenizer_type", NULL,
                           FORMAT("model.vocab_size is not set, and a %s has its size from its own "
                                  "files, never from tokenizer.vocab_size",
                                  pt_settings_at(s, "tokenizer.tokenizer_type")->text),
                           "Set model.vocab_size to the tokenizer's size, and "
                           "model.should_pad_vocab=true to pad it as Megatron does.");
    }
    if (replaces && !pads && takes_size)
        pt_require(s, "tokenizer.vocab_size");
    if (pt_settings_may_be_set(s, "tokenizer.vocab_size") &&
        (replaces || !pt_settings_may_be_set(s, "model.vocab_size"))) {
        OVERWRITE("model.vocab_size", GET("tokenizer.vocab_size"),
                  "tokenizer.use_tokenizer_vocab_size");
        pads = true;
    }
    if ((pads || replaces) && pt_settings_may_be_set(s, "model.vocab_size"))
        DERIVE("model.vocab_size",
               round_up(GET("model.vocab_size"), GET("model.make_vocab_size_divisible_by")));
}

/* Megatron saves the initialiser functions that it made from the standard deviations. */
static void settle_initialiser(pt_settings *s, const char *key, const char *deviation)
{
    if (!pt_settings_at(s, key)->written)
        return;
    if (pt_settings_at(s, deviation)->written)
        pt_assign_copy(s, key, deviation);
    else
        pt_assign_copy(s, deviation, key);
}

static void resolve_initialisers(pt_settings *s)
{
    settle_initialiser(s, "model.init_method", "model.init_method_std");
    settle_initialiser(s, "model.embedding_init_method", "model.embedding_init_method_std");
    DEFAULT("model.embedding_init_method_std", GET("model.init_method_std"));
    if (WRITTEN("model.output_layer_init_method"))
        OVERWRITE("model.output_layer_init_method",
                  GET("model.init_method_std") /
                      sqrt((ON("model.is_hybrid_model") ? 1 : 2) * GET("model.num_layers")),
                  "model.init_method_std");
}

/* As in torch.nn.Embedding, a negative padding id counts from the end of the vocabulary. */
static double padding_token(pt_settings *s)
{
    double vocabulary = GET("model.vocab_size"), id = GET_OR("imported.pad_token_id", vocabulary);
    return id >= vocabulary ? -1 : id < 0 ? id + vocabulary : id;
}

void pt_settings_resolve_model(pt_settings *s)
{
    DERIVE("model.activation_func",
           GET("model.activation_func") == PT_GELU &&
                   (ON("model.bias_activation_fusion") || ON("model.use_te_activation_func"))
               ? PT_GELU_TANH
               : GET("model.activation_func"));
    /* q_lora_rank is the one key for which null does not mean the default. */
    const pt_node *rank = pt_settings_leaf(s, "model.q_lora_rank");
    if (rank && rank->kind == PT_NULL)
        *pt_settings_at(s, "model.q_lora_rank") = (pt_value){.written = rank, .set = true};
    pt_layers_read_depths(s);
    pt_settings_import(s);
    pt_gemma_respell(s);
    pt_pipeline_read(s);
    if (pt_settings_may_be_set(s, "model.hybrid_layer_pattern"))
        DEFAULT("model.num_layers", pattern_length(s));
    resolve_vocabulary(s);
    pt_require(s, "model.num_layers");
    pt_require(s, "model.hidden_size");
    pt_require(s, "model.num_attention_heads");
    pt_require(s, "model.vocab_size");

    DEFAULT("model.ffn_hidden_size", 4 * GET("model.hidden_size"));
    pt_layers_read(s);
    pt_settings_resolve_attention(s);
    pt_settings_resolve_experts(s);
    pt_settings_resolve_recurrent(s);
    DEFAULT("model.embedding_dropout", GET("model.hidden_dropout"));
    resolve_initialisers(s);
    DEFAULT("model.mlp_bias", GET("model.add_bias_linear"));
    DEFAULT("model.seq_length", GET_OR("dataset.seq_length",
                                       fmin(1024, GET_OR("model.max_position_embeddings", 1024))));
    DEFAULT("dataset.seq_length", GET("model.seq_length"));
    DEFAULT("model.max_position_embeddings", GET("model.seq_length"));
    pt_settings_resolve_window(s);
    pt_longrope_resolve(s);
    DERIVE("model.has_padding_token", padding_token(s) >= 0);
    DERIVE("model.padding_token", fmax(padding_token(s), 0));
}
