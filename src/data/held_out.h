/* The samples that an evaluation takes from a split, in their order.
 *
 * A blend's loss takes the first samples of each source in proportion to its weight, and the
 * sources' own losses an equal number of each. The latter come first, so that no weight moves them.
 * What the blend needs beyond them follows, so a sample that both take is evaluated once. */
#pragma once

#include "data/history.h"

typedef struct {
    const pt_blend_phase *blend;
    int64_t n_samples; /* Filler between the two runs counts too. */

    /* Where each term's samples start in the two runs, and then where the run ends. */
    int64_t *own_starts, *surplus_starts;
    int64_t *n_blended; /* How many of each term's samples count for the blend's loss. */

    /* The paths of a blend's sources, each once, and each term's index among them. There are none
     * for a single source. */
    const char **names;
    int *name_of;
    int n_names;
} pt_held_out;

typedef struct {
    int term;         /* -1 for filler, which has no targets. */
    int64_t position; /* It counts the term's samples. */
    bool is_own, is_blended;
} pt_held_out_place;

/* The result lives in `arena`, and borrows `blend`, whose terms index `sources`. */
pt_held_out pt_held_out_of(pt_arena *arena, const pt_config *config, const pt_blend_phase *blend,
                           const pt_source_cut *sources, pt_split split);

/* Locates sample `number` of the evaluation. Filler follows the last. */
pt_held_out_place pt_held_out_at(const pt_held_out *order, int64_t number);
