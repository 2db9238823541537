/* How ranks wait for each other, and name those they waited for. */
#pragma once

#include <stdbool.h>

/* Times a wait, and starts as {0}. A long gap between two readings counts for little: the process
 * was suspended, and must not blame its peers for that. */
typedef struct {
    double waited_s, read_at_s;
} pt_wait;

double pt_wait_seconds(pt_wait *wait);

/* Gives the core away between two polls, for longer as the wait goes on. False, at once, when the
 * wait has reached `limit_s`. */
bool pt_wait_pause(pt_wait *wait, double limit_s);

/* Starts as {0}. */
typedef struct {
    int count;
    char text[512]; /* "rank 1 on node-a, rank 4 on node-b and 9 more" */
    int listed_bytes;
} pt_rank_list;

typedef struct {
    char name[64]; /* Empty where ranks are threads. */
} pt_host;

void pt_rank_list_add(pt_rank_list *list, int rank, const pt_host *hosts);
