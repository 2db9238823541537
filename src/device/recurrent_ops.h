/* The ops of recurrent layers: gated delta nets and Mamba-2. The conventions are those of op.h. */
#pragma once

#include <stdbool.h>

#include "device/matrix.h"

enum {
    PT_MOST_TAPS = 8,     /* Of a convolution, which keeps them in registers. */
    PT_SCAN_CHUNK = 64,   /* The tokens that a scan takes at a time. */
    PT_WIDEST_SCAN = 512, /* The most columns in a head of q, k or v. */
};

/* How rows divide into sequences, and those into documents. No token sees another document. */
typedef struct {
    int64_t length; /* Of a sequence. */
    /* For each row, the position in its sequence at which its document starts: its own, or the
     * same as the previous row's. Read only with `has_documents`. */
    const int32_t *document_starts;
    bool has_documents;
} pt_sequences;

/* The number of tokens before a row in its document. */
PT_PORTABLE int64_t pt_tokens_before(const pt_sequences *sequences, int64_t row)
{
    return row % sequences->length -
           (sequences->has_documents ? sequences->document_starts[row] : 0);
}

/* A causal depthwise convolution and SiLU: y[t][c] = SiLU(bias[c] + Σᵢ taps[c][i]·x[t - n + 1 +
 * i][c]) for n = taps.cols, over the tokens of t's document. `bias` is one row, and optional. */
typedef struct {
    pt_matrix y, x, taps, bias;
    pt_sequences sequences;
    /* Backward only, which does not read y. dtaps and dbias are optional. */
    pt_matrix dy, dx, dtaps, dbias;
} pt_convolve_op;

/* Each head of v has a state S of key_width × value_width, which is 0 where a document starts. A
 * head of q and k serves a run of consecutive heads of v. For each token and head of v,
 *
 *     Δ = softplus(dt + dt_bias)    S ← exp(-Δ·exp(a_log))·S    S ← S + k·uᵀ    out = Sᵀq + skip·v
 *
 * Mamba-2 has u = Δ·v, and its C, B, x and D are q, k, v and skip. With `beta` this is the gated
 * delta rule: u = σ(beta)·(v - Sᵀk), each head of q and k is first divided by √(Σx² + 1e-6), and q
 * also by √key_width.
 *
 * The state is fp32. Where v has a 16-bit type, a GPU's products keep 16 bits of each factor. */
typedef struct {
    pt_matrix out, q, k, v;
    pt_matrix dt, beta;             /* (tokens, heads of v). `beta` is optional. */
    pt_matrix a_log, dt_bias, skip; /* (1, heads of v). `skip` is optional. */
    /* The state before each chunk: written forward, read backward, and 16-byte aligned. */
    float *states;
    int64_t key_width, value_width;
    pt_sequences sequences;
    /* Backward only, which does not read `out`. The last three are optional. */
    pt_matrix dout, dq, dk, dv, ddt, dbeta, da_log, ddt_bias, dskip;
} pt_scan_op;

/* The size of `states`. Reads only the shape of v, the two widths and the sequences' length. */
int64_t pt_scan_state_floats(const pt_scan_op *op);

/* An RMSNorm of each run of `width` columns, with a gate of x's shape:
 * y = norm(x)·SiLU(gate), or with `gate_first` y = norm(x·SiLU(gate)), and then times
 * gain_offset + gain. `gain` is one row, of `width` columns that all runs share or of x.cols. */
typedef struct {
    pt_matrix y, x, gate, gain;
    int64_t width;
    float epsilon, gain_offset;
    bool gate_first;
    /* Backward only, which does not read y. dx may be x or dy itself, and dgate `gate`. dgain is
     * optional. */
    pt_matrix dy, dx, dgate, dgain;
} pt_gated_norm_op;
