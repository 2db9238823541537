/* What Mamba-2 and the gated delta net share, which is all but the order of their inputs and a few
 * options: a projection, a causal convolution, a scan, a gated norm and another projection. */
#pragma once

#include "model/blocks.h"
#include "model/frame.h"

/* The quantities that the first projection gives, in the words of a pt_scan_op. The first three
 * pass the convolution, and all but the gate enter the scan. */
typedef enum {
    PT_SCAN_Q,
    PT_SCAN_K,
    PT_SCAN_V,
    PT_SCAN_DT,
    PT_SCAN_BETA,
    PT_SCAN_GATE,
    PT_SCAN_INPUTS
} pt_scan_input;

/* Heads are those of the whole layer. */
typedef struct {
    int64_t n_key_heads, key_width, n_value_heads, value_width, n_taps;
    /* The projection's segments in order. Those that pass the convolution are neighbours. */
    pt_scan_input order[PT_SCAN_INPUTS];
    int n_inputs;
    bool has_skip, has_convolution_bias;
    pt_tensor dt_bias; /* Holds the initialiser. */
    const char *norm_name;
    /* The gate comes first, and the norm spans a key head's values with a gain for each channel.
     * Otherwise it spans a value head, and all heads share a gain. */
    bool normalises_groups;
} pt_recurrent_form;

void pt_recurrent_declare(pt_declaration *d, const pt_recurrent_form *form);
void pt_recurrent_forward(pt_frame *frame, const pt_recurrent_form *form);
void pt_recurrent_backward(pt_frame *frame, const pt_recurrent_form *form);
