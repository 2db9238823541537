/* Time for deadlines and throughput. */
#pragma once

#include <stdbool.h>

/* Monotonic, from an arbitrary start. */
double pt_clock_seconds(void);

/* Sleeps for all of that time, whatever signals are caught meanwhile. */
void pt_clock_sleep(double seconds);

/* Times a wait, and starts as {0}. A long gap between two readings counts for little: the process
 * was suspended, and must not blame its peers for that. */
typedef struct {
    double waited_s, read_at_s;
} pt_wait;

double pt_wait_seconds(pt_wait *wait);

/* Gives the core away between two polls, for longer as the wait goes on. False, at once, when the
 * wait has reached `limit_s`. */
bool pt_wait_pause(pt_wait *wait, double limit_s);
