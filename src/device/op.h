/* Every operation that a device runs, as plain data.
 *
 * Pointers are to device memory unless they say otherwise. Each matrix may be fp32 or bf16, with
 * any sizes, stride and alignment, unless its op says otherwise. Arithmetic is in fp32 or better,
 * rounded once on storing. Sums have an order that depends on the shapes alone, never on the number
 * of threads. Gradients of weights are added to; other outputs are overwritten. Subnormal numbers
 * may count as zero. Operands do not overlap unless stated. Rows are tokens, one sequence after
 * another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/random.h"
#include "device/matrix.h"
#include "device/step_state.h"

typedef enum {
    PT_OP_TRANSFER,
    PT_OP_HOST_CALL,
    PT_OP_FILL,
    PT_OP_COPY,
    PT_OP_MATMUL,
    PT_OP_COLUMN_SUM,
    PT_OP_EMBED,
    PT_OP_EMBED_BACKWARD,
    PT_OP_NORM,
    PT_OP_NORM_BACKWARD,
    PT_OP_ROPE,
    PT_OP_ATTENTION,
    PT_OP_ATTENTION_BACKWARD,
    PT_OP_ACTIVATION,
    PT_OP_ACTIVATION_BACKWARD,
    PT_OP_DROPOUT,
    PT_OP_CROSS_ENTROPY,
    PT_OP_SUM_SQUARES,
    PT_OP_DECIDE,
    PT_OP_UPDATE,
    PT_OP_KIND_COUNT,
} pt_op_kind;

/* Moves bytes between host and device memory, either way. */
typedef struct {
    void *to;
    const void *from;
    int64_t bytes;
} pt_transfer_op;

/* Calls a host function in stream order, with a copy of `args`. Its failure is the device's. */
typedef struct {
    pt_status (*function)(const void *args, pt_error *err);
    uint64_t args[12];
} pt_host_call_op;

/* out[i] = mean + std * pt_random_normal(key, first + i), for one row. A `std` of 0 draws none. */
typedef struct {
    pt_matrix out;
    float mean, std;
    uint64_t key;
    int64_t first;
} pt_fill_op;

/* to = from, or to += from. */
typedef struct {
    pt_matrix to, from;
    bool add;
} pt_copy_op;

/* out = a·b + bias + addend, with a and b transposed first where asked. `a` and `b` share a type.
 * `bias` (one row) and `addend` are optional, and `addend` may be `out` itself. No size is 0. */
typedef struct {
    pt_matrix out, a, b, bias, addend;
    bool transpose_a, transpose_b;
} pt_matmul_op;

/* sum (one row) += the rows of x. */
typedef struct {
    pt_matrix sum, x;
} pt_column_sum_op;

/* Forward: x[t] = words[tokens[t]] + positions[t % seq_length], with `positions` optional.
 * Backward: the three matrices are gradients, and x[t] is added to those two rows. */
typedef struct {
    pt_matrix x, words, positions;
    const int32_t *tokens;
    int64_t seq_length;
} pt_embed_op;

/* Normalises each run of gain.cols columns of x: a whole row, or each head in it.
 * y = x̂·(gain_offset + gain) + bias, with `bias` optional. */
typedef struct {
    pt_matrix y, x, gain, bias;
    float *stats; /* Mean and 1/deviation of each run: written forward, read backward. */
    float epsilon, gain_offset;
    bool centred; /* LayerNorm; otherwise RMSNorm, whose mean is 0. */
    /* Backward only, which reads neither y nor bias. dx may be dy itself; dbias is optional. */
    pt_matrix dy, dx, dgain, dbias;
    bool add_to_dx;
} pt_norm_op;

/* Rotates the first 2·n_pairs columns of each head of x in place. Row t is at position
 * t % seq_length. The backward pass is the inverse rotation. */
typedef struct {
    pt_matrix x;
    const float *table; /* For each position, n_pairs cosines and then n_pairs sines. */
    int64_t seq_length, head_width, n_pairs;
    bool interleaved; /* Pairs column 2i with 2i+1; otherwise i with i+n_pairs. */
    bool inverse;
} pt_rope_op;

/* Which elements dropout keeps. It depends on the token, so not on the rank or microbatch. */
typedef struct {
    float rate;            /* 0 keeps all, and reads no other field. Below 1. */
    uint64_t key;          /* The seed and the place in the model. */
    const int64_t *places; /* Each row's number among all the tokens of the run. */
} pt_mask;

PT_PORTABLE uint64_t pt_mask_row_key(const pt_mask *mask, int64_t row)
{
    return pt_random_at(mask->key, (uint64_t)mask->places[row]);
}

/* Kept elements are then scaled by 1/(1-rate). */
PT_PORTABLE bool pt_mask_keeps(float rate, uint64_t row_key, uint32_t col)
{
    return pt_random_narrow(row_key, col) >= (uint32_t)(rate * 0x1p32f);
}

/* The CPU keeps a few rows of a head in scratch, which this bounds. */
enum { PT_WIDEST_HEAD = 8192 };

/* Causal softmax attention within each sequence. q and out hold their heads side by side; k and v
 * hold fewer, and each serves a run of consecutive query heads. All the matrices share a type.
 * The queries are the last of the keys' positions: query i sees keys 0 to i + n_keys - n_queries.
 * The mask falls on the probabilities. It has a place for each row of q, and its column is the
 * key's index in its sequence. */
typedef struct {
    pt_matrix out, q, k, v;
    float *log_sum_exp;        /* [sequence][head][query]: written forward, read backward. */
    int64_t n_queries, n_keys; /* Of each sequence. 0 < n_queries <= n_keys. */
    int64_t head_width;        /* Of q and k. */
    int64_t value_width;       /* Of v and out. */
    int64_t first_head;        /* The number in the whole model of q's first head, for the mask. */
    float scale;
    pt_mask mask;
    pt_matrix dout, dq, dk, dv; /* Backward only. */
} pt_attention_op;

PT_PORTABLE uint64_t pt_attention_row_key(const pt_attention_op *op, int64_t row, int64_t head)
{
    return pt_random_at(pt_mask_row_key(&op->mask, row), (uint64_t)(op->first_head + head));
}

typedef enum {
    PT_GELU,      /* The erf form. */
    PT_GELU_TANH, /* GPT-2's approximation. */
    PT_QUICK_GELU,
    PT_SILU,
    PT_RELU,
    PT_SQUARED_RELU,
} pt_activation;

/* y = f(x), or when gated f(left half of x)·(right half). */
typedef struct {
    pt_matrix y, x;
    pt_activation function;
    bool gated;
    pt_matrix dy, dx; /* Backward only, which does not read y. dx may be x itself. */
} pt_activation_op;

/* y = dropout(x) + addend, with `addend` optional; y may be x itself. The mask has a place for
 * each row. The backward pass is the same op. */
typedef struct {
    pt_matrix y, x, addend;
    pt_mask mask;
} pt_dropout_op;

/* Adds each row's loss to *loss_sum. With `backward`, also replaces the logits by the gradient of
 * that sum times `weight`. A non-finite logit gives a non-finite sum. */
typedef struct {
    pt_matrix logits;
    const int32_t *labels;
    double *loss_sum;
    float weight;
    bool backward;
} pt_cross_entropy_op;

/* *sum += the squares of x (one row), in double so that no finite gradient overflows. */
typedef struct {
    pt_matrix x;
    double *sum;
} pt_sum_squares_op;

/* Runs pt_step_decide. */
typedef struct {
    pt_step_state *state;
    const pt_rate_window *window;
    double clip_norm;
} pt_decide_op;

typedef enum { PT_ADAM, PT_SGD } pt_update_rule;

/* Clips and updates one row in one pass, unless state->skipped. With g = grad·state->clip_factor,
 * lr = state->rates.lr and λ = state->rates.weight_decay·decay_mult:
 *   Adam  m ← β₁m + (1-β₁)g;  v ← β₂v + (1-β₂)g²;  w ← w - lr·(m̂/(√v̂ + ε) + λw)
 *   SGD   m ← β₁m + g;  w ← w - lr·m
 * where m̂ and v̂ divide by the rates' corrections. Under SGD, or without `decoupled_decay`, λw is
 * added to g instead. master, m and v are fp32. `weight` is an optional narrow copy of master. */
typedef struct {
    pt_matrix master, weight, grad, m, v;
    const pt_step_state *state;
    pt_update_rule rule;
    double beta1, beta2; /* Double, because 1-β₂ loses five digits in fp32. */
    float epsilon, decay_mult;
    bool decoupled_decay;
} pt_update_op;

typedef struct {
    pt_op_kind kind;
    void *workspace; /* pt_op_workspace_bytes() of scratch with any contents, 256-byte aligned. */
    union {
        pt_transfer_op transfer;
        pt_host_call_op host_call;
        pt_fill_op fill;
        pt_copy_op copy;
        pt_matmul_op matmul;
        pt_column_sum_op column_sum;
        pt_embed_op embed;
        pt_norm_op norm;
        pt_rope_op rope;
        pt_attention_op attention;
        pt_activation_op activation;
        pt_dropout_op dropout;
        pt_cross_entropy_op cross_entropy;
        pt_sum_squares_op sum_squares;
        pt_decide_op decide;
        pt_update_op update;
    };
} pt_op;

/* Depends on shapes and types alone, so that a plan holds for any device and thread count. Only
 * the ops from PT_OP_MATMUL to PT_OP_CROSS_ENTROPY, which blocks launch, may need any. */
int64_t pt_op_workspace_bytes(const pt_op *op);
