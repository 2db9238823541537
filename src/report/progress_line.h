/* A line at the foot of a terminal that says how far the run is, and how long it has left. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A progress line of {0} draws nothing. */
typedef struct {
    bool is_on, shares_with_errors;
    int64_t first, timed_from; /* Updates done at the start, and at `timed_from_s`. */
    double timed_from_s, drawn_s;
} pt_progress_line;

/* The line stays off unless standard output is a terminal. Only one thread of a process may have
 * one. */
pt_progress_line pt_progress_line_open(int64_t done);

/* Draws the line. Whatever any thread prints next replaces it. */
void pt_progress_line_draw(pt_progress_line *line, int64_t done, int64_t total, double loss);

void pt_progress_line_close(pt_progress_line *line);
