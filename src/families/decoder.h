/* What most families share: the fields and tensor names that they took over from Llama. */
#pragma once

#include "families/family.h"

extern const char pt_decoder_defaults[];
extern const pt_family_row pt_decoder_rows[], pt_olmo2_rows[];
extern const pt_family_names pt_decoder_names;
extern const pt_family_module pt_decoder_modules[];

/* These are parts of providers' `implied` and `expected`. */
#define PT_PLAIN_LAYER_KEYS                                                                        \
    "model.normalization=RMSNorm model.add_bias_linear=false model.hidden_dropout=0 "              \
    "model.attention_dropout=0 "
#define PT_DECODER_KEYS                                                                            \
    PT_PLAIN_LAYER_KEYS "model.activation_func=silu model.gated_linear_unit=true "                 \
                        "model.position_embedding_type=rope "
#define PT_SIZE_KEYS                                                                               \
    "model.ffn_hidden_size model.num_query_groups model.rotary_base model.layernorm_epsilon "      \
    "model.share_embeddings_and_output_weights model.init_method_std "

/* These are the rows of a family with an attention_bias, and of one with an mlp_bias. */
#define PT_ATTENTION_BIAS_ROWS                                                                     \
    {.field = "attention_bias", .key = "model.qkv_bias", .reading = PT_READ_AS_TRUTH},             \
    {                                                                                              \
        .field = "attention_bias", .key = "model.attention_output_bias",                           \
        .reading = PT_READ_AS_TRUTH                                                                \
    }
#define PT_MLP_BIAS_ROW                                                                            \
    {                                                                                              \
        .field = "mlp_bias", .key = "model.mlp_bias", .reading = PT_READ_AS_TRUTH                  \
    }

/* Export's hooks ask these about the run, to tell which families can express it. */
bool pt_decoder_heads_divide_width(pt_conversion *c);
bool pt_decoder_has_output_biases(pt_conversion *c);

/* Rules out a family whose class needs the number of heads to divide the hidden size. */
void pt_decoder_require_dividing_heads(pt_conversion *c);

/* Rules out one whose class needs the heads together to be as wide as the hidden size. */
void pt_decoder_require_plain_heads(pt_conversion *c);
