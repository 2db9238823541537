/* One chunk of a scan, as matrices. See team.h for what must precede this.
 *
 * Q, K and V have a row for each token, and S is the state before the chunk. Token i has a log
 * decay gᵢ ≤ 0, which is -∞ where a document starts, and a strength βᵢ: σ(beta), or else Δ. Then
 *
 *     Dᵢⱼ = exp(gⱼ₊₁ + … + gᵢ) for j ≤ i    is what is left at token i of token j's update,
 *     eᵢ  = exp(g₀ + … + gᵢ)                is what is left there of S, and
 *     fⱼ  = exp(gⱼ₊₁ + … + g_last)          is what is left of token j's update at the end.
 *
 * Each is the exponential of a sum of its own, so none can overflow, cancel or see past the start
 * of a document. With e, f and β scaling rows, and L the part of D∘KKᵀ below the diagonal,
 *
 *     U   = βV in Mamba-2, and T·β(V - eKS) by the delta rule, where T = (I + βL)⁻¹
 *     out = eQS + (D∘QKᵀ)·U + skip·V
 *     S'  = e_last·S + Kᵀ·fU
 *
 * Tiles are padded with zeros, which are tokens that change nothing. */
#pragma once

#include "device/recurrent/vectors.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): `col` is declared here.
#define FOR_COLS(col, tile) for (int col = 0; (col) < (tile).cols; (col) += LANES)

/* A cell always falls to the same lane, so one such loop may read what another wrote. */
#define FOR_CELLS(row, col, tile)                                                                  \
    FOR_MEMBERS (row, (tile).rows)                                                                 \
        FOR_COLS (col, tile)

/* Shares the columns of a tile among the members. */
#define FOR_STRIPS(strip, tile) FOR_MEMBERS (strip, ((tile).cols + LANES - 1) / LANES)

typedef struct {
    pt_scan_op op;
    pt_scan_layout layout;
    int slab_cols; /* The columns of a state that one team carries along a sequence. */
} scan_job;

/* A chunk's tokens, for some columns of one head of v. */
typedef struct {
    const scan_job *job;
    int number; /* Among the chunks of all sequences. */
    int64_t first_row;
    int n_tokens, rows; /* Without padding, and with it. */
    bool is_first, is_last;
    int head, first_col, cols;
} chunk;

INLINE chunk chunk_at(const scan_job *job, int number, int head)
{
    int64_t length = job->op.sequences.length;
    int per_sequence = job->layout.sequence_chunks, place = number % per_sequence;
    int64_t position = (int64_t)place * PT_SCAN_CHUNK;
    int n_tokens = (int)pt_min(PT_SCAN_CHUNK, length - position);
    chunk c = {.job = job,
               .number = number,
               .first_row = number / per_sequence * length + position,
               .n_tokens = n_tokens,
               .rows = (int)pt_round_up(n_tokens, PT_TILE_UNIT),
               .is_first = place == 0,
               .is_last = place == per_sequence - 1,
               .head = head,
               .first_col = 0,
               .cols = job->layout.value_cols};
    return c;
}

INLINE bool has_delta_rule(const chunk *c)
{
    return c->job->op.beta.rows != 0;
}

/* The heads of v that share a head of q and k are a group. */
INLINE int group_size(const scan_job *job)
{
    return job->layout.n_heads / job->layout.n_key_heads;
}

/* The passes that take all chunks at once have an item for each group of each. This is the chunk
 * for the group's first head. */
INLINE chunk chunk_of_group(const scan_job *job, int item)
{
    int n_groups = job->layout.n_key_heads;
    return chunk_at(job, item / n_groups, item % n_groups * group_size(job));
}

#define FOR_HEADS_OF_GROUP(c, of_group)                                                            \
    for (chunk c = (of_group); (c).head < (of_group).head + group_size((c).job); (c).head++)

PT_PORTABLE int count_slabs(const scan_job *job)
{
    return (job->layout.value_cols + job->slab_cols - 1) / job->slab_cols;
}

/* The passes along sequences have an item for each slab of each head of each. */
INLINE chunk chunk_of_slab(const scan_job *job, int item, int place)
{
    const pt_scan_layout *layout = &job->layout;
    int head = item / count_slabs(job), sequence = head / layout->n_heads;
    chunk c = chunk_at(job, sequence * layout->sequence_chunks + place, head % layout->n_heads);
    c.first_col = item % count_slabs(job) * job->slab_cols;
    c.cols = (int)pt_min(job->slab_cols, layout->value_cols - c.first_col);
    return c;
}

/* A token's part of a matrix shaped like k, or like v. Padding has none. */
INLINE span key_row(const chunk *c, pt_matrix m, int token)
{
    int64_t width = c->job->op.key_width;
    return span_of(m, c->first_row + token, c->head / group_size(c->job) * width,
                   token < c->n_tokens ? width : 0);
}

INLINE span value_row(const chunk *c, pt_matrix m, int token)
{
    int64_t width = c->job->op.value_width;
    return span_of(m, c->first_row + token, c->head * width + c->first_col,
                   token < c->n_tokens ? pt_min(c->cols, width - c->first_col) : 0);
}

/* The index of a token's element in a matrix shaped like dt. */
INLINE int64_t gate_index(const chunk *c, pt_matrix m, int token)
{
    return (c->first_row + token) * m.stride + c->head;
}

/* The chunk's entry in one of the layout's arrays, or that of a later chunk. */
INLINE pt_tile entry_of(const chunk *c, float *array, int later, int rows, int cols)
{
    int64_t index = (int64_t)(c->number + later) * c->job->layout.n_heads + c->head;
    return pt_tile_of(array + index * rows * cols, rows, cols);
}

/* The state before the chunk (0) or after it (1), in the states or their gradients. */
INLINE pt_tile state_of(const chunk *c, float *states, int after)
{
    const pt_scan_layout *layout = &c->job->layout;
    pt_tile whole = entry_of(c, states, after, layout->key_cols, layout->value_cols);
    return pt_tile_part(whole, 0, c->first_col, whole.rows, c->cols);
}

INLINE pt_tile updates_of(const chunk *c)
{
    const pt_scan_layout *layout = &c->job->layout;
    pt_tile whole = entry_of(c, layout->updates, 0, PT_SCAN_CHUNK, layout->value_cols);
    return pt_tile_part(whole, 0, c->first_col, c->rows, c->cols);
}

INLINE pt_tile inverse_of(const chunk *c)
{
    pt_tile whole = entry_of(c, c->job->layout.inverses, 0, PT_SCAN_CHUNK, PT_SCAN_CHUNK);
    return pt_lower(pt_tile_part(whole, 0, 0, c->rows, c->rows));
}

/* Each has a number for each token. */
typedef struct {
    float *g, *beta, *e, *f;
} gates;

INLINE gates gates_of(const chunk *c)
{
    float *g = entry_of(c, c->job->layout.gates, 0, PT_SCAN_GATES, PT_SCAN_CHUNK).at;
    gates all = {.g = g,
                 .beta = g + PT_SCAN_CHUNK,
                 .e = g + 2 * (int64_t)PT_SCAN_CHUNK,
                 .f = g + 3 * (int64_t)PT_SCAN_CHUNK};
    return all;
}

/* Numbers for each token, as a tile of one row. */
INLINE pt_tile list_of(const chunk *c, float *numbers)
{
    return pt_tile_of(numbers, 1, c->rows);
}

/* Takes a tile from a team's scratch. layout.h counts the most that a pass takes. */
INLINE pt_tile take(team *t, int rows, int cols)
{
    pt_tile tile = pt_tile_of(t->scratch, rows, cols);
    t->scratch += (int64_t)rows * cols;
    return tile;
}

INLINE pt_tile take_keys(team *t, const chunk *c)
{
    return take(t, c->rows, c->job->layout.key_cols);
}

INLINE pt_tile take_values(team *t, const chunk *c)
{
    return take(t, c->rows, c->cols);
}

/* A square relates each token to those up to it. */
INLINE pt_tile take_square(team *t, const chunk *c)
{
    return pt_lower(take(t, c->rows, c->rows));
}

INLINE void multiply(const team *t, pt_tile c, pt_tile a, pt_tile b)
{
    team_product(t, c, a, b, false);
}

INLINE void multiply_add(const team *t, pt_tile c, pt_tile a, pt_tile b)
{
    team_product(t, c, a, b, true);
}

INLINE void clear(pt_tile tile)
{
    FOR_CELLS (i, col, tile)
        put(tile, i, col, splat(0));
}

INLINE float inverse_length(span x, int64_t width)
{
    vec squares = splat(0);
    for (int64_t col = 0; col < width; col += LANES)
        squares += load(x, col) * load(x, col);
    return 1 / sqrtf(sum_lanes(squares) + 1e-6f);
}

/* The length that the delta rule gives to queries. Its keys have a length of 1. */
INLINE float query_length(const chunk *c)
{
    return 1 / sqrtf((float)c->job->op.key_width);
}

/* Takes a tile, and fills it with the chunk's queries or keys. */
INLINE pt_tile load_keys(team *t, const chunk *c, pt_matrix from, float length)
{
    pt_tile tile = take_keys(t, c);
    FOR_MEMBERS (i, tile.rows) {
        span x = key_row(c, from, i);
        float scale = has_delta_rule(c) ? length * inverse_length(x, tile.cols) : 1;
        FOR_COLS (col, tile)
            put(tile, i, col, load_and_prefetch(x, col) * scale);
    }
    return tile;
}

/* Takes a square, and fills it with a·bᵀ up to the diagonal. */
INLINE pt_tile find_dots(team *t, const chunk *c, pt_tile a, pt_tile b)
{
    pt_tile dots = take_square(t, c);
    multiply(t, dots, a, pt_transposed(b));
    return dots;
}

INLINE float sigmoid_of(float x)
{
    return 1 / (1 + expf(-x));
}

INLINE float softplus_of(float x)
{
    return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x)));
}

INLINE float biased_dt(const chunk *c, int token)
{
    const pt_scan_op *op = &c->job->op;
    return pt_float_load(op->dt.dtype, op->dt.data, gate_index(c, op->dt, token)) +
           parameter(op->dt_bias, c->head);
}

INLINE void find_gates(const chunk *c)
{
    const pt_scan_op *op = &c->job->op;
    gates of = gates_of(c);
    float rate = expf(parameter(op->a_log, c->head));
    FOR_THREADS (i, c->rows) {
        of.g[i] = of.beta[i] = 0;
        if (i >= c->n_tokens)
            continue;
        float step = softplus_of(biased_dt(c, i));
        of.g[i] = pt_tokens_before(&op->sequences, c->first_row + i) ? -step * rate : -INFINITY;
        of.beta[i] = has_delta_rule(c) ? sigmoid_of(pt_float_load(op->beta.dtype, op->beta.data,
                                                                  gate_index(c, op->beta, i)))
                                       : step;
    }
    team_sync();
    pt_tile e = list_of(c, of.e), f = list_of(c, of.f);
    FOR_STRIPS (strip, e) {
        int col = strip * LANES;
        vec up_to = splat(0), after = splat(0);
        for (int i = 0; i < c->rows; i++) {
            up_to += choose(lane_numbers() + col >= i, splat(of.g[i]), splat(0));
            after += choose(lane_numbers() + col < i, splat(of.g[i]), splat(0));
        }
        put(e, 0, col, vec_exp(up_to));
        put(f, 0, col, vec_exp(after));
    }
    team_sync();
}

/* Finds D. */
INLINE void find_decays(const chunk *c, pt_tile decays)
{
    const float *g = gates_of(c).g;
    team_sync();
    FOR_STRIPS (strip, decays) {
        int col = strip * LANES;
        vec sum = splat(0);
        for (int i = 0; i < col; i++)
            put(decays, i, col, splat(0));
        for (int i = col; i < decays.rows; i++) {
            sum += choose(lane_numbers() + col < i, splat(g[i]), splat(0));
            put(decays, i, col, choose(lane_numbers() + col <= i, vec_exp(sum), splat(0)));
        }
    }
    team_sync();
}

/* Finds T by forward substitution, for a band of rows at a time. The earlier bands enter through a
 * product, and the band itself stays in registers. `lower` is spare. */
INLINE void find_inverse(const team *t, const chunk *c, pt_tile decays, pt_tile kk, pt_tile lower)
{
    enum { BAND = PT_TILE_UNIT };
    const float *beta = gates_of(c).beta;
    pt_tile inverse = inverse_of(c);
    FOR_CELLS (i, col, lower)
        put(lower, i, col, -beta[i] * get(decays, i, col) * get(kk, i, col));
    clear(inverse);
    team_sync();
    for (int first = 0; first < c->rows; first += BAND) {
        if (first > 0)
            multiply(t, pt_tile_part(inverse, first, 0, BAND, first),
                     pt_tile_part(lower, first, 0, BAND, first),
                     pt_tile_part(inverse, 0, 0, first, first));
        pt_tile band = pt_tile_part(inverse, first, 0, BAND, first + BAND);
        const float *corner = pt_tile_part(lower, first, first, BAND, BAND).at;
        FOR_STRIPS (strip, band) {
            int col = strip * LANES;
            vec rows[BAND];
            UNROLLED
            for (int i = 0; i < BAND; i++) {
                rows[i] = choose(lane_numbers() + col == first + i, splat(1), get(band, i, col));
                UNROLLED
                for (int j = 0; j < i; j++)
                    rows[i] += corner[i * lower.stride + j] * rows[j];
                put(band, i, col, rows[i]);
            }
        }
    }
}

/* Finds U. The delta rule also leaves KS in `recalled`, and needs a spare tile. */
INLINE void find_updates(const team *t, const chunk *c, pt_tile updates, pt_tile k,
                         pt_tile recalled, pt_tile spare)
{
    const pt_scan_op *op = &c->job->op;
    gates of = gates_of(c);
    if (!has_delta_rule(c)) {
        FOR_CELLS (i, col, updates)
            put(updates, i, col, of.beta[i] * load_and_prefetch(value_row(c, op->v, i), col));
        return;
    }
    multiply(t, recalled, k, state_of(c, op->states, 0));
    FOR_CELLS (i, col, spare)
        put(spare, i, col,
            of.beta[i] *
                (load_and_prefetch(value_row(c, op->v, i), col) - of.e[i] * get(recalled, i, col)));
    multiply(t, updates, inverse_of(c), spare);
}

static inline scan_job scan_job_of(const pt_op *op)
{
    pt_scan_layout layout =
        pt_scan_layout_of(&op->scan, op->kind == PT_OP_SCAN_BACKWARD, op->workspace);
    scan_job job = {.op = op->scan, .layout = layout, .slab_cols = layout.value_cols};
    return job;
}

static inline int count_group_items(const scan_job *job)
{
    return job->layout.n_chunks * job->layout.n_key_heads;
}

static inline int count_slab_items(const scan_job *job)
{
    return job->layout.n_sequences * job->layout.n_heads * count_slabs(job);
}
