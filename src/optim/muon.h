/* Muon needs whole matrices, and ranks hold pieces. So a stage's matrices are taken in rounds. In
 * each round a rank owns at most one matrix: it receives the pieces in an all-to-all,
 * orthogonalises the whole, and sends the pieces back. This file computes who holds what. Owners
 * and holders are ranks, numbered within their pipeline stage. */
#pragma once

#include "base/arena.h"
#include "layout/placement.h"

enum { PT_WHOLE_MATRIX = -1 };

/* A matrix that is orthogonalised as one: some segments of a tensor, or of one of its experts. */
typedef struct {
    const pt_unit *unit;
    const pt_slot *slot;
    int64_t expert;
    int first_segment, end_segment;
    int block; /* In blockwise mode, the index of the tensor-parallel share. */
    int64_t rows, cols;
} pt_muon_matrix;

typedef struct {
    pt_mesh mesh;
    pt_muon_matrix *matrices;
    int n_matrices, n_rounds;

    /* These are byte offsets in a round's scratch, which starts with the pieces that the rank
     * holds. In a stage of one rank, `others_pieces` is the same memory. */
    int64_t others_pieces, whole_matrix, workspace, end;
} pt_muon_plan;

pt_muon_plan pt_muon_plan_of(pt_arena *arena, const pt_config *config, const pt_mesh *mesh,
                             const pt_unit *units, int n_units);

/* Returns the matrix that a rank owns in a round. After the first owner with NULL, all have NULL.
 */
const pt_muon_matrix *pt_muon_owned(const pt_muon_plan *plan, int round, int owner);

/* Returns the range of the unit that `holder` updates within one of the matrix's segments. It may
 * be empty. */
pt_range pt_muon_piece(const pt_muon_plan *plan, const pt_muon_matrix *matrix, int segment,
                       int holder);

/* Returns the number of elements that the stage's ranks send one another, over all rounds. */
int64_t pt_muon_n_sent(const pt_muon_plan *plan);

/* Whether `holder` sends its piece. Only one of the ranks that hold copies of a piece sends it, and
 * all get the result. */
bool pt_muon_sends(const pt_muon_plan *plan, const pt_muon_matrix *matrix, int segment, int holder,
                   int owner);

/* Returns the box of the matrix with which `piece` begins. It may be the remainder of a piece. */
pt_box pt_muon_box(const pt_muon_plan *plan, const pt_muon_matrix *matrix, int holder,
                   pt_range piece);
