/* The backward passes of a scan, in the terms of chunk.h. With dS' the gradient of the next state,
 *
 *     dU = (D∘QKᵀ)ᵀ·dout + fK·dS'
 *     Z  = dU in Mamba-2, and Tᵀ·dU by the delta rule
 *     dS = Qᵀ·e·dout + e_last·dS', less Kᵀ·eβZ by the delta rule
 *
 * The first pass finds the terms in dout, the second carries dS back along each sequence, and with
 * Z and dS' the third finds each chunk's gradients on its own. */
#pragma once

#include "device/recurrent/chunk.h"

INLINE void load_values(const chunk *c, pt_tile tile, pt_matrix from)
{
    FOR_MEMBERS (i, tile.rows) {
        span row = value_row(c, from, i);
        FOR_COLS (col, tile)
            put(tile, i, col, load_and_prefetch(row, col));
    }
}

/* Also finds the gates and T again. An item is a group. */
INLINE void prepare_gradients(const scan_job *job, team t, int item)
{
    const pt_scan_op *op = &job->op;
    chunk group = chunk_of_group(job, item);
    pt_tile q = load_keys(&t, &group, op->q, query_length(&group));
    pt_tile k = load_keys(&t, &group, op->k, 1), qk = find_dots(&t, &group, q, k);
    pt_tile kk = has_delta_rule(&group) ? find_dots(&t, &group, k, k) : qk;
    pt_tile decays = take_square(&t, &group), scores = take_square(&t, &group);
    pt_tile dout = take_values(&t, &group);
    FOR_HEADS_OF_GROUP (c, group) {
        find_gates(&c);
        find_decays(&c, decays);
        if (has_delta_rule(&c)) {
            find_inverse(&t, &c, decays, kk, scores);
            team_sync();
        }
        FOR_CELLS (i, col, scores)
            put(scores, i, col, get(decays, i, col) * get(qk, i, col));
        load_values(&c, dout, op->dout);
        multiply(&t, updates_of(&c), pt_transposed(scores), dout);
        if (c.is_first)
            continue;
        const float *e = gates_of(&c).e;
        FOR_CELLS (i, col, dout)
            put(dout, i, col, e[i] * get(dout, i, col));
        multiply(&t, state_of(&c, job->layout.dstates, 0), pt_transposed(q), dout);
    }
}

/* Completes dS, and leaves Z in place of dU. Nothing needs the dS of a sequence's first chunk. */
INLINE void retreat_state(team t, const chunk *c)
{
    gates of = gates_of(c);
    float *dstates = c->job->layout.dstates;
    pt_tile dstate = state_of(c, dstates, 0), dnext = state_of(c, dstates, 1), z = updates_of(c);
    pt_tile k = load_keys(&t, c, c->job->op.k, 1), spare = take_values(&t, c);
    if (c->is_last)
        clear(spare);
    else
        multiply(&t, spare, k, dnext);
    pt_tile dupdates = has_delta_rule(c) ? spare : z;
    FOR_CELLS (i, col, z)
        put(dupdates, i, col, get(z, i, col) + of.f[i] * get(spare, i, col));
    if (has_delta_rule(c))
        multiply(&t, z, pt_transposed(inverse_of(c)), dupdates);
    if (c->is_first)
        return;

    float kept = of.e[c->rows - 1];
    if (!c->is_last)
        FOR_CELLS (i, col, dstate)
            put(dstate, i, col, get(dstate, i, col) + kept * get(dnext, i, col));
    if (has_delta_rule(c)) {
        FOR_CELLS (i, col, spare)
            put(spare, i, col, -of.e[i] * of.beta[i] * get(z, i, col));
        multiply_add(&t, dstate, pt_transposed(k), spare);
    }
}

/* An item is a slab. */
INLINE void carry_gradients(const scan_job *job, team t, int item)
{
    for (int place = job->layout.sequence_chunks - 1; place >= 0; place--) {
        chunk c = chunk_of_slab(job, item, place);
        retreat_state(t, &c);
        team_sync(); /* A shorter chunk lays out the scratch differently. */
    }
}

/* What the heads of a group share, and the gradients that they add to in turn. */
typedef struct {
    pt_tile q, k, qk, kk;
    pt_tile dq, dk, dqk, dkk;
} group_tiles;

/* What each head finds anew. */
typedef struct {
    pt_tile dout, updates;
    pt_tile dlog_decays; /* The gradient of log D. */
    /* A number for each token. */
    float *dbeta, *dskip, *dlog_e, *dlog_f;
    float *dkept; /* A term of e_last's gradient for each row of the state. */
} head_tiles;

/* Finds U again, and then dv and what passes from Z to the gates. */
INLINE void differentiate_values(team t, const chunk *c, const group_tiles *g, const head_tiles *h)
{
    const pt_scan_op *op = &c->job->op;
    gates of = gates_of(c);
    pt_tile z = updates_of(c), recalled = take_values(&t, c), spare = take_values(&t, c);
    find_updates(&t, c, h->updates, g->k, recalled, spare);
    load_values(c, h->dout, op->dout);
    float skip = parameter(op->skip, c->head);
    FOR_MEMBERS (i, c->rows) {
        span v = value_row(c, op->v, i), dv = value_row(c, op->dv, i);
        vec by_value = splat(0), by_recalled = splat(0), by_skip = splat(0);
        FOR_COLS (col, z) {
            vec value = load(v, col), dout = get(h->dout, i, col);
            by_value += get(z, i, col) * value;
            by_skip += dout * value;
            if (has_delta_rule(c))
                by_recalled += get(z, i, col) * get(recalled, i, col);
            prefetch(dv, col);
            store(dv, col, of.beta[i] * get(z, i, col) + skip * dout);
        }
        float taken = of.e[i] * sum_lanes(by_recalled);
        put_scalar(&h->dbeta[i], sum_lanes(by_value) - taken);
        put_scalar(&h->dlog_e[i], -of.beta[i] * taken);
        put_scalar(&h->dskip[i], sum_lanes(by_skip));
    }
}

/* What passes between the chunk's own tokens: through D∘QKᵀ, and through L. */
INLINE void differentiate_pairs(team t, const chunk *c, const group_tiles *g, const head_tiles *h)
{
    const float *beta = gates_of(c).beta;
    pt_tile decays = take_square(&t, c), dlog = h->dlog_decays;
    find_decays(c, decays);
    multiply(&t, dlog, h->dout, pt_transposed(h->updates));
    FOR_CELLS (i, col, dlog) {
        vec dqk = get(dlog, i, col) * get(decays, i, col);
        put(g->dqk, i, col, get(g->dqk, i, col) + dqk);
        put(dlog, i, col, dqk * get(g->qk, i, col));
    }
    if (!has_delta_rule(c))
        return;
    pt_tile zu = find_dots(&t, c, updates_of(c), h->updates);
    FOR_MEMBERS (i, c->rows) {
        vec dbeta = splat(0);
        FOR_COLS (col, zu) {
            vec pull =
                choose(lane_numbers() + col < i, -get(zu, i, col) * get(decays, i, col), splat(0));
            vec by_beta = pull * get(g->kk, i, col);
            dbeta += by_beta;
            put(g->dkk, i, col, get(g->dkk, i, col) + beta[i] * pull);
            put(dlog, i, col, get(dlog, i, col) + beta[i] * by_beta);
        }
        put_scalar(&h->dbeta[i], h->dbeta[i] + sum_lanes(dbeta));
    }
}

/* Adds weight·term to row i of `sum`, and returns the dot product of what it added with `with`. */
INLINE float add_row(pt_tile sum, int i, float weight, pt_tile term, pt_tile with)
{
    vec dot = splat(0);
    FOR_COLS (col, sum) {
        vec added = weight * get(term, i, col);
        put(sum, i, col, get(sum, i, col) + added);
        dot += added * get(with, i, col);
    }
    return sum_lanes(dot);
}

/* What passes through the states before and after the chunk. */
INLINE void differentiate_states(team t, const chunk *c, const group_tiles *g, const head_tiles *h)
{
    gates of = gates_of(c);
    pt_tile state = state_of(c, c->job->op.states, 0), term = take_keys(&t, c);
    if (!c->is_first) {
        multiply(&t, term, h->dout, pt_transposed(state));
        FOR_MEMBERS (i, c->rows)
            put_scalar(&h->dlog_e[i], h->dlog_e[i] + add_row(g->dq, i, of.e[i], term, g->q));
    }
    if (!c->is_first && has_delta_rule(c)) {
        multiply(&t, term, updates_of(c), pt_transposed(state));
        FOR_CELLS (i, col, term)
            put(g->dk, i, col, get(g->dk, i, col) - of.e[i] * of.beta[i] * get(term, i, col));
    }
    if (c->is_last) {
        clear(list_of(c, h->dlog_f));
        clear(pt_tile_of(h->dkept, 1, state.rows));
        return;
    }
    pt_tile dnext = state_of(c, c->job->layout.dstates, 1);
    multiply(&t, term, h->updates, pt_transposed(dnext));
    FOR_MEMBERS (i, c->rows)
        put_scalar(&h->dlog_f[i], add_row(g->dk, i, of.f[i], term, g->k));
    FOR_MEMBERS (i, state.rows) {
        vec dot = splat(0);
        FOR_COLS (col, state)
            dot += get(state, i, col) * get(dnext, i, col);
        put_scalar(&h->dkept[i], sum_lanes(dot));
    }
}

INLINE float sum_of(pt_tile list)
{
    vec sum = splat(0);
    FOR_COLS (col, list)
        sum += get(list, 0, col);
    return sum_lanes(sum);
}

/* gₜ is a term of log Dᵢⱼ for j < t ≤ i, of log eᵢ for t ≤ i, and of log fⱼ for j < t. Adding just
 * those gradients leaves nothing to cancel, however strong the decay. */
INLINE void differentiate_log_decays(const chunk *c, const head_tiles *h, float *dg)
{
    pt_tile dlog = h->dlog_decays;
    team_sync();
    FOR_STRIPS (strip, dlog) {
        int col = strip * LANES;
        vec below = get(list_of(c, h->dlog_f), 0, col);
        for (int i = c->rows - 1; i >= col; i--) {
            below += get(dlog, i, col);
            put(dlog, i, col, below);
        }
    }
    team_sync();
    float by_kept =
        gates_of(c).e[c->rows - 1] * sum_of(pt_tile_of(h->dkept, 1, c->job->layout.key_cols));
    FOR_MEMBERS (i, c->rows) {
        vec sum = splat(0);
        FOR_COLS (col, dlog)
            sum += choose(lane_numbers() + col < i, get(dlog, i, col),
                          get(list_of(c, h->dlog_e), 0, col));
        put_scalar(&dg[i], sum_lanes(sum) + by_kept);
    }
    team_sync();
}

/* Finds ddt and dbeta, and the chunk's terms of the parameters' gradients. */
INLINE void differentiate_gates(team t, const chunk *c, const head_tiles *h)
{
    const pt_scan_op *op = &c->job->op;
    float *dg = take(&t, 1, c->rows).at;
    float *da_log = take(&t, 1, c->rows).at, *ddt = take(&t, 1, c->rows).at;
    differentiate_log_decays(c, h, dg);
    const float *beta = gates_of(c).beta;
    float rate = expf(parameter(op->a_log, c->head));
    FOR_THREADS (i, c->rows) {
        da_log[i] = ddt[i] = 0;
        if (i >= c->n_tokens)
            continue;
        float dt = biased_dt(c, i), dstep = -rate * dg[i];
        da_log[i] = dstep * softplus_of(dt);
        if (has_delta_rule(c))
            pt_float_store(op->dbeta.dtype, op->dbeta.data, gate_index(c, op->dbeta, i),
                           h->dbeta[i] * beta[i] * (1 - beta[i]));
        else
            dstep += h->dbeta[i];
        ddt[i] = dstep * sigmoid_of(dt);
        pt_float_store(op->ddt.dtype, op->ddt.data, gate_index(c, op->ddt, i), ddt[i]);
    }
    team_sync();
    const pt_scan_layout *layout = &c->job->layout;
    FOR_MEMBERS (p, PT_SCAN_PARAMETERS) {
        int64_t row = (int64_t)c->number * PT_SCAN_PARAMETERS + p;
        float *terms = p == 0 ? da_log : p == 1 ? ddt : h->dskip;
        put_scalar(&layout->partials[row * layout->n_heads + c->head], sum_of(list_of(c, terms)));
    }
    team_sync();
}

/* Stores the gradient of queries or keys, taking it back through what load_keys() did. */
INLINE void store_key_gradients(const chunk *c, pt_matrix to, pt_tile gradient, pt_matrix of,
                                float length)
{
    FOR_MEMBERS (i, c->n_tokens) {
        span x = key_row(c, of, i), dx = key_row(c, to, i);
        if (!has_delta_rule(c)) {
            FOR_COLS (col, gradient)
                store(dx, col, get(gradient, i, col));
            continue;
        }
        float scale = inverse_length(x, gradient.cols);
        vec dot = splat(0);
        FOR_COLS (col, gradient)
            dot += get(gradient, i, col) * load(x, col);
        float along = sum_lanes(dot) * scale * scale;
        FOR_COLS (col, gradient)
            store(dx, col, (get(gradient, i, col) - along * load(x, col)) * (length * scale));
    }
}

INLINE pt_tile cleared(pt_tile tile)
{
    clear(tile);
    return tile;
}

/* An item is a group, whose heads add to dq and dk in order. */
INLINE void find_gradients(const scan_job *job, team t, int item)
{
    const pt_scan_op *op = &job->op;
    chunk group = chunk_of_group(job, item);
    group_tiles g;
    g.q = load_keys(&t, &group, op->q, query_length(&group));
    g.k = load_keys(&t, &group, op->k, 1);
    g.qk = find_dots(&t, &group, g.q, g.k);
    g.kk = has_delta_rule(&group) ? find_dots(&t, &group, g.k, g.k) : g.qk;
    g.dq = cleared(take_keys(&t, &group));
    g.dk = cleared(take_keys(&t, &group));
    g.dqk = cleared(take_square(&t, &group));
    g.dkk = cleared(take_square(&t, &group));
    head_tiles h;
    h.dout = take_values(&t, &group);
    h.updates = take_values(&t, &group);
    h.dlog_decays = take_square(&t, &group);
    h.dbeta = take(&t, 1, group.rows).at;
    h.dskip = take(&t, 1, group.rows).at;
    h.dlog_e = take(&t, 1, group.rows).at;
    h.dlog_f = take(&t, 1, group.rows).at;
    h.dkept = take(&t, 1, job->layout.key_cols).at;

    /* The steps take their spare tiles from the same place. Each syncs before it writes them. */
    FOR_HEADS_OF_GROUP (c, group) {
        differentiate_values(t, &c, &g, &h);
        differentiate_pairs(t, &c, &g, &h);
        differentiate_states(t, &c, &g, &h);
        differentiate_gates(t, &c, &h);
    }

    multiply_add(&t, g.dq, g.dqk, g.k);
    multiply_add(&t, g.dk, pt_transposed(g.dqk), g.q);
    if (has_delta_rule(&group)) {
        multiply_add(&t, g.dk, g.dkk, g.k);
        multiply_add(&t, g.dk, pt_transposed(g.dkk), g.k);
    }
    store_key_gradients(&group, op->dq, g.dq, op->q, query_length(&group));
    store_key_gradients(&group, op->dk, g.dk, op->k, 1);
}

INLINE void add_parameter_gradient(const scan_job *job, pt_matrix gradient, int p, int64_t col)
{
    int64_t n_heads = job->layout.n_heads;
    pt_matrix all = pt_matrix_of(job->layout.partials, PT_F32, job->layout.n_chunks,
                                 PT_SCAN_PARAMETERS * n_heads);
    add_to(row_of(gradient, 0), col, sum_down(pt_matrix_cols(all, p * n_heads, n_heads), col));
}

/* A member's item is a strip of heads. */
INLINE void add_parameter_gradients(const scan_job *job, int64_t item)
{
    add_parameter_gradient(job, job->op.da_log, 0, item * LANES);
    add_parameter_gradient(job, job->op.ddt_bias, 1, item * LANES);
    add_parameter_gradient(job, job->op.dskip, 2, item * LANES);
}
