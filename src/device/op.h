/* Every operation that a device runs, as plain data.
 *
 * Pointers are to device memory unless they say otherwise. Each matrix may be fp32, bf16 or fp16,
 * with any sizes, stride and alignment, unless its op says otherwise. Arithmetic is in fp32 or
 * better, rounded once on storing. Sums have an order that depends on the shapes alone, never on
 * the number of threads. Gradients of weights are added to; other outputs are overwritten.
 * Subnormal numbers other than fp16's may count as zero. Operands do not overlap unless stated.
 * Rows are tokens, one sequence after another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/random.h"
#include "device/expert_ops.h"
#include "device/matrix.h"
#include "device/optimizer_ops.h"
#include "device/quantised_ops.h"
#include "device/routing_ops.h"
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
    PT_OP_LATENT_KEYS,
    PT_OP_LATENT_KEYS_BACKWARD,
    PT_OP_ROUTE,
    PT_OP_ROUTE_BACKWARD,
    PT_OP_SORT,
    PT_OP_DISPATCH,
    PT_OP_COMBINE,
    PT_OP_WEIGH,
    PT_OP_REGROUP,
    PT_OP_GROUPED,
    PT_OP_QUANTISE,
    PT_OP_QUANTISED_MATMUL,
    PT_OP_LOGIT_STATS,
    PT_OP_CROSS_ENTROPY,
    PT_OP_SUM_ROWS,
    PT_OP_SUM_SQUARES,
    PT_OP_DECIDE,
    PT_OP_MIX,
    PT_OP_UPDATE,
    PT_OP_BALANCE,
    PT_OP_MEASURE,
    PT_OP_PACK,
    PT_OP_UNPACK,
    PT_OP_TRACK,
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
    uint64_t args[14];
} pt_host_call_op;

/* out[r][c] = mean + std * pt_random_normal(key, first + r·pitch + c), to within rounding, and with
 * the same bits however a tensor is cut into fills. A `std` of 0 draws none. Zeros may be of any
 * type. */
typedef struct {
    pt_matrix out;
    float mean, std;
    uint64_t key;
    int64_t first, pitch;
} pt_fill_op;

/* to = from, or to += from. Without `add`, both may also be of any one type. */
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

/* `table` holds the rows of the ids from `first_id` on, and any other id has a row of zeros.
 * Forward: x[t] = the row of ids[t], or with `add` x[t] += that row.
 * Backward: both matrices are gradients, and x[t] is added to the row of ids[t]. */
typedef struct {
    pt_matrix x, table;
    const int32_t *ids;
    int64_t first_id;
    int64_t frozen_id; /* Its row gets no gradient; -1 for none. */
    bool add;
} pt_embed_op;

/* The row of the table that x[t] is read from, or -1. */
PT_PORTABLE int64_t pt_embed_row(const pt_embed_op *op, int64_t t)
{
    int64_t row = op->ids[t] - op->first_id;
    return row >= 0 && row < op->table.rows ? row : -1;
}

/* The row of the table that x[t] is added to, or -1. */
PT_PORTABLE int64_t pt_embed_gradient_row(const pt_embed_op *op, int64_t t)
{
    return op->ids[t] == op->frozen_id ? -1 : pt_embed_row(op, t);
}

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

/* Rotates 2·n_pairs columns of each head of x in place, from its column `first_col` on. The
 * backward pass is the inverse rotation. */
typedef struct {
    pt_matrix x;
    const float *table;       /* For each position, n_pairs cosines and then n_pairs sines. */
    const int32_t *positions; /* One for each row. */
    int64_t head_width, n_pairs;
    bool interleaved; /* Pairs column 2i with 2i+1; otherwise i with i+n_pairs. */
    bool inverse;
    int64_t first_col;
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

PT_PORTABLE uint32_t pt_mask_threshold(float rate)
{
    return (uint32_t)(rate * 0x1p32f);
}

/* Kept elements are then scaled by 1/(1-rate). */
PT_PORTABLE bool pt_mask_keeps(float rate, uint64_t row_key, uint32_t col)
{
    return pt_random_32(row_key, col) >= pt_mask_threshold(rate);
}

/* The CPU keeps a few rows of a head in scratch, which this bounds. */
enum { PT_WIDEST_HEAD = 8192 };

/* Causal softmax attention within each sequence. q and out hold their heads side by side; k and v
 * hold fewer, and each serves a run of consecutive query heads. All the matrices share a type.
 * The queries are the last of the keys' positions: query i sees keys 0 to i + n_keys - n_queries.
 * A window or its document may hide the first of those; a key that none sees has gradients of 0.
 * The mask falls on the probabilities. It has a place for each row of q, and its column is the
 * key's index in its sequence. */
typedef struct {
    pt_matrix out, q, k, v;
    float *log_sum_exp;        /* [sequence][head][query]: written forward, read backward. */
    int64_t n_queries, n_keys; /* The lengths of a sequence. 0 < n_queries <= n_keys. */
    int64_t head_width;        /* The columns of one head of q and k. */
    int64_t value_width;       /* The columns of one head of v and out. */
    int64_t first_head;        /* The number in the whole model of q's first head, for the mask. */
    float scale;
    pt_mask mask;
    pt_matrix dout, dq, dk, dv; /* Backward only. */
    int64_t window;             /* The most keys that a query sees, its own included; 0 is all. */
    /* For each row of q, the key at which its document starts: never after the query's own, nor
     * before that of the sequence's previous query. Read only with `has_documents`. */
    const int32_t *document_starts;
    bool has_documents;
} pt_attention_op;

/* cuDNN's repeatable backward pass stores every score, so it is used only within this workspace. */
enum { PT_MOST_CUDNN_BYTES = 1 << 30 };

/* Below this length attention is a small part of a step, so a slow kernel gets no warning. */
enum { PT_COSTLY_ATTENTION_KEYS = 512 };

/* Whether a GPU runs such heads on tensor cores. Its plain kernels are many times slower. */
PT_PORTABLE bool pt_attention_suits_tensor_cores(pt_dtype dtype, int64_t head_width,
                                                 int64_t value_width)
{
    return dtype != PT_F32 && (head_width | value_width) % 8 == 0 && head_width <= 256 &&
           value_width <= 256;
}

/* Whether some query may not see its sequence's first key. */
PT_PORTABLE bool pt_attention_is_confined(const pt_attention_op *op)
{
    return op->has_documents || (op->window > 0 && op->window < op->n_keys);
}

/* The first key that a query sees. It never falls from one query of a sequence to the next. */
PT_PORTABLE int64_t pt_attention_first_key(const pt_attention_op *op, int64_t sequence,
                                           int64_t query)
{
    int64_t start = op->has_documents ? op->document_starts[sequence * op->n_queries + query] : 0;
    int64_t edge = op->window > 0 ? query + op->n_keys - op->n_queries + 1 - op->window : 0;
    return start > edge ? start : edge;
}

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

/* Two floats for each row: its maximum, and the sum of exp(logit - maximum). Both are NaN if a
 * logit is not finite. A row of no columns has -FLT_MAX and 0. */
typedef struct {
    pt_matrix logits;
    float *stats;
} pt_logit_stats_op;

enum { PT_MASKED_LABEL = -1 };

/* `logits` holds the classes from `first_class` on: the whole vocabulary if `n_parts` is 0, and
 * otherwise one part of it. Each row whose label lies here adds its loss and 1 to *sums; that loss
 * is not finite if one of the row's logits, in any part, is not. With `backward`, also replaces the
 * logits by the gradient of all parts' losses times *weight. A masked row's is exactly 0. */
typedef struct {
    pt_matrix logits;
    const int32_t *labels;
    pt_loss_sums *sums;
    const float *weight; /* Read only with `backward`. */
    bool backward;
    int64_t first_class;
    const float *stats; /* [part][row][2]: the logit stats of every part, this one included. */
    int n_parts;
} pt_cross_entropy_op;

/* The column of a row's label, or -1 if the row is masked or its label lies in another part. */
PT_PORTABLE int64_t pt_cross_entropy_label_col(const pt_cross_entropy_op *op, int64_t row)
{
    int64_t col = op->labels[row] - op->first_class;
    return col >= 0 && col < op->logits.cols ? col : -1;
}

/* `total` sums exp(logit - largest), and is NaN if any logit is not finite. */
typedef struct {
    float largest;
    double total;
} pt_softmax;

/* Combines the parts in order, so that all of them get the same bits. */
PT_PORTABLE pt_softmax pt_cross_entropy_combine(const pt_cross_entropy_op *op, int64_t row)
{
    const float *stats = op->stats + 2 * row;
    int64_t stride = 2 * op->logits.rows;
    pt_softmax whole = {stats[0], 0};
    for (int part = 1; part < op->n_parts; part++)
        whole.largest = fmaxf(whole.largest, stats[part * stride]);
    for (int part = 0; part < op->n_parts; part++)
        whole.total +=
            (double)stats[part * stride + 1] * expf(stats[part * stride] - whole.largest);
    return whole;
}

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
        pt_latent_keys_op latent_keys;
        pt_route_op route;
        pt_sort_op sort;
        pt_dispatch_op dispatch; /* Also for combine and weigh. */
        pt_regroup_op regroup;
        pt_grouped_op grouped;
        pt_quantise_op quantise;
        pt_quantised_matmul_op quantised_matmul;
        pt_logit_stats_op logit_stats;
        pt_cross_entropy_op cross_entropy;
        pt_sum_rows_op sum_rows;
        pt_sum_squares_op sum_squares;
        pt_decide_op decide;
        pt_mix_op mix;
        pt_update_op update;
        pt_balance_op balance;
        pt_pack_op pack; /* Also for measure and unpack. */
        pt_track_op track;
    };
} pt_op;

/* Depends on shapes and types alone, so that a plan holds for any device and thread count. Only
 * the ops from PT_OP_MATMUL to PT_OP_CROSS_ENTROPY, which blocks launch, may need any. */
int64_t pt_op_workspace_bytes(const pt_op *op);

/* "attention_backward" */
const char *pt_op_name(pt_op_kind kind);

/* Counts the FLOPs of an op's matrix products, without masked scores and those that a backward pass
 * finds again. Scores across documents count, as they depend on the data. */
double pt_op_flops(const pt_op *op);
