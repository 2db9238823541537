/* The three passes of a scan, in the terms of chunk.h. Only the second goes from chunk to chunk. */
#pragma once

#include "device/recurrent/chunk.h"

/* Finds what does not depend on the state: the gates, and T. An item is a group. */
INLINE void prepare_chunk(const scan_job *job, team t, int item)
{
    chunk group = chunk_of_group(job, item);
    FOR_HEADS_OF_GROUP (c, group)
        find_gates(&c);
    if (!has_delta_rule(&group))
        return;
    pt_tile k = load_keys(&t, &group, job->op.k, 1), kk = find_dots(&t, &group, k, k);
    pt_tile decays = take_square(&t, &group), spare = take_square(&t, &group);
    FOR_HEADS_OF_GROUP (c, group) {
        find_decays(&c, decays);
        find_inverse(&t, &c, decays, kk, spare);
    }
}

INLINE void advance_state(team t, const chunk *c)
{
    const pt_scan_op *op = &c->job->op;
    pt_tile state = state_of(c, op->states, 0), updates = updates_of(c);
    if (c->is_first)
        clear(state);
    pt_tile k = load_keys(&t, c, op->k, 1), spare = take_values(&t, c);
    find_updates(&t, c, updates, k, spare, spare);
    if (c->is_last)
        return;

    gates of = gates_of(c);
    pt_tile next = state_of(c, op->states, 1);
    float kept = of.e[c->rows - 1];
    FOR_CELLS (i, col, next)
        put(next, i, col, kept * get(state, i, col));
    FOR_CELLS (i, col, spare)
        put(spare, i, col, of.f[i] * get(updates, i, col));
    multiply_add(&t, next, pt_transposed(k), spare);
}

/* Finds every chunk's U and S. An item is a slab, since the columns of a state never mix. */
INLINE void carry_states(const scan_job *job, team t, int item)
{
    for (int place = 0; place < job->layout.sequence_chunks; place++) {
        chunk c = chunk_of_slab(job, item, place);
        advance_state(t, &c);
    }
}

/* An item is a group. */
INLINE void find_outputs(const scan_job *job, team t, int item)
{
    const pt_scan_op *op = &job->op;
    chunk group = chunk_of_group(job, item);
    pt_tile q = load_keys(&t, &group, op->q, query_length(&group));
    pt_tile k = load_keys(&t, &group, op->k, 1), qk = find_dots(&t, &group, q, k);
    pt_tile scores = take_square(&t, &group), out = take_values(&t, &group);
    FOR_HEADS_OF_GROUP (c, group) {
        const float *e = gates_of(&c).e;
        find_decays(&c, scores);
        FOR_CELLS (i, col, scores)
            put(scores, i, col, get(scores, i, col) * get(qk, i, col));
        multiply(&t, out, q, state_of(&c, op->states, 0));
        FOR_CELLS (i, col, out)
            put(out, i, col, e[i] * get(out, i, col));
        multiply_add(&t, out, scores, updates_of(&c));

        float skip = parameter(op->skip, c.head);
        FOR_MEMBERS (i, c.n_tokens) {
            span v = value_row(&c, op->v, i), to = value_row(&c, op->out, i);
            FOR_COLS (col, out) {
                vec skipped = skip != 0 ? skip * load_and_prefetch(v, col) : splat(0);
                prefetch(to, col);
                store(to, col, get(out, i, col) + skipped);
            }
        }
    }
}
