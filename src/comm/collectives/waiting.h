/* How ranks name those that they waited for. */
#pragma once

/* Ranks to name in a message. A list starts as {0}. */
typedef struct {
    int count;
    char text[512]; /* "rank 1 on node-a, rank 4 on node-b and 9 more" */
    int listed_bytes;
} pt_rank_list;

typedef struct {
    char name[64]; /* Empty where ranks are threads. */
} pt_host;

pt_host pt_host_here(void);

void pt_rank_list_add(pt_rank_list *list, int rank, const pt_host *hosts);
