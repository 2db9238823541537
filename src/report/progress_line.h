/* A line at the foot of a terminal that says how far and how fast the run is, and its time left. */
#pragma once

#include "report/outlook.h"

/* A progress line of {0} draws nothing. */
typedef struct {
    bool is_on, shares_with_errors;
    double drawn_s;
} pt_progress_line;

/* The line stays off unless standard output is a terminal. Only one thread of a process may have
 * one. */
pt_progress_line pt_progress_line_open(void);

/* Draws the line. Whatever any thread prints next replaces it. */
void pt_progress_line_draw(pt_progress_line *line, int64_t done, int64_t total,
                           const pt_outlook *outlook);

void pt_progress_line_close(pt_progress_line *line);
