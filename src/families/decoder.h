/* What most families share: the fields and tensor names that they took over from Llama. */
#pragma once

#include "families/family.h"

extern const char pt_decoder_defaults[];
extern const pt_family_row pt_decoder_rows[];
extern const pt_family_names pt_decoder_names;

/* Describes a router that takes a softmax, and has no bias, groups or shared expert. */
extern const pt_family_row pt_softmax_router_rows[];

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
