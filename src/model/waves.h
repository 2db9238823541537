/* Carries sorted rows to the ranks that hold their experts, and back.
 *
 * A rank has room for half as many rows again as a balanced load would bring. Where some rank would
 * get more, the senders go in turns, or waves, of as many as fit. So memory suffices for any
 * routing. All of these are collective over the expert-parallel ranks. */
#pragma once

#include "model/frame.h"

/* The number of rows in a rank's receive buffers. */
int64_t pt_wave_room(const pt_frame *frame, const pt_sort_op *sort);

typedef struct {
    pt_frame *frame;
    const pt_sort_op *sort;
    pt_matrix counts; /* The rows that each sender has for each expert. */
    int n_ranks;

    pt_range senders;
    bool is_only;        /* No other wave reuses its buffers. */
    int64_t n_rows;      /* How many rows this rank receives. */
    const int64_t *ends; /* Each expert's last row + 1; NULL where loads are even. */
} pt_wave;

pt_wave pt_wave_before_first(pt_frame *frame, const pt_sort_op *sort, pt_matrix counts);

/* Unless rows are padded, the host waits here for the counts. */
bool pt_wave_next(pt_wave *wave);

/* Whether this rank is among the senders. */
bool pt_wave_has_own_rows(const pt_wave *wave);

/* Returns the receive buffer for `sorted`: `sorted` itself on one rank, or else scratch. Where a
 * wave is not the only one, it has at least as many rows as `sorted`. */
pt_matrix pt_wave_by_expert(const pt_wave *wave, pt_matrix sorted);

/* The first `n_rows` of `by_expert` hold the wave's rows, expert by expert. A rank's sorted rows
 * are read or written only in the wave in which it sends. */
void pt_wave_send(const pt_wave *wave, pt_matrix by_expert, pt_matrix sorted);
void pt_wave_return(const pt_wave *wave, pt_matrix sorted, pt_matrix by_expert);
