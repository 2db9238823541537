/* How the recurrent ops cut their work into items, and what they keep in their workspaces. */
#pragma once

#include "base/count.h"
#include "device/recurrent/team.h"
#include "device/recurrent_ops.h"

/* The rows of a block, for which a gradient of weights keeps one partial sum. */
enum { PT_CONVOLVE_ROWS = 64, PT_GATED_NORM_ROWS = 16 };

/* A row for each block: x.cols sums for each tap, and then for the bias. */
PT_PORTABLE pt_matrix pt_convolve_partials(const pt_convolve_op *op, void *workspace)
{
    bool wanted = op->dtaps.rows || op->dbias.rows;
    return pt_matrix_of(workspace, PT_F32, wanted ? pt_ceil_div(op->x.rows, PT_CONVOLVE_ROWS) : 0,
                        (op->taps.cols + 1) * op->x.cols);
}

/* A row for each block. */
PT_PORTABLE pt_matrix pt_gated_norm_partials(const pt_gated_norm_op *op, void *workspace)
{
    return pt_matrix_of(workspace, PT_F32,
                        op->dgain.rows ? pt_ceil_div(op->x.rows, PT_GATED_NORM_ROWS) : 0,
                        op->x.cols);
}

enum {
    PT_SCAN_GATES = 4,      /* Numbers for each token and head; see chunk.h. */
    PT_SCAN_PARAMETERS = 3, /* a_log, dt_bias and skip. */
    /* What a team's scratch holds, each with a chunk's tokens along one side. */
    PT_SCAN_KEY_TILES = 5,
    PT_SCAN_VALUE_TILES = 4,
    PT_SCAN_SQUARES = 7,
    PT_SCAN_LISTS = 7,
    PT_MOST_SCAN_TEAMS = 132, /* An H100's multiprocessors. No result depends on it. */
};

/* The arrays are indexed by chunk and then by head of v, with chunks counted over all sequences. */
typedef struct {
    int n_heads, n_key_heads;
    int key_cols, value_cols; /* The two widths, padded for tiles. */
    int n_sequences, sequence_chunks, n_chunks;
    int n_teams; /* That a GPU may run at once. */

    float *gates;
    float *inverses; /* Only for the delta rule. */
    float *updates;  /* Backward, their gradients. */
    float *dstates;  /* Backward only. */
    float *scratch;  /* Of a GPU's teams. */
    float *partials; /* Backward only: [chunk][parameter][head]. */
    int64_t bytes;
} pt_scan_layout;

PT_PORTABLE int64_t pt_scan_scratch_floats(const pt_scan_layout *layout)
{
    return layout->key_cols +
           (int64_t)PT_SCAN_CHUNK *
               (PT_SCAN_KEY_TILES * layout->key_cols + PT_SCAN_VALUE_TILES * layout->value_cols +
                PT_SCAN_SQUARES * PT_SCAN_CHUNK + PT_SCAN_LISTS);
}

static inline float *pt_scan_take(pt_scan_layout *layout, void *workspace, int64_t n_floats)
{
    layout->bytes += n_floats * 4;
    return (float *)pt_offset(workspace, layout->bytes - n_floats * 4);
}

/* With a null workspace, only the sizes are of use. */
static inline pt_scan_layout pt_scan_layout_of(const pt_scan_op *op, bool backward, void *workspace)
{
    pt_scan_layout l;
    l.n_heads = (int)(op->v.cols / op->value_width);
    l.n_key_heads = (int)(op->k.cols / op->key_width);
    l.key_cols = (int)pt_round_up(op->key_width, PT_TILE_UNIT);
    l.value_cols = (int)pt_round_up(op->value_width, PT_TILE_UNIT);
    l.n_sequences = (int)(op->v.rows / op->sequences.length);
    l.sequence_chunks = (int)pt_ceil_div(op->sequences.length, PT_SCAN_CHUNK);
    l.n_chunks = l.n_sequences * l.sequence_chunks;
    l.n_teams = (int)pt_min((int64_t)l.n_chunks * l.n_key_heads, PT_MOST_SCAN_TEAMS);

    int64_t count = (int64_t)l.n_chunks * l.n_heads, tokens = count * PT_SCAN_CHUNK;
    l.bytes = 0;
    l.gates = pt_scan_take(&l, workspace, tokens * PT_SCAN_GATES);
    l.inverses = pt_scan_take(&l, workspace, op->beta.rows ? tokens * PT_SCAN_CHUNK : 0);
    l.updates = pt_scan_take(&l, workspace, tokens * l.value_cols);
    l.dstates = pt_scan_take(&l, workspace, backward ? count * l.key_cols * l.value_cols : 0);
    l.scratch = pt_scan_take(&l, workspace, l.n_teams * pt_scan_scratch_floats(&l));
    l.partials = pt_scan_take(&l, workspace, backward ? count * PT_SCAN_PARAMETERS : 0);
    return l;
}
