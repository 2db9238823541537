/* Collectives between threads of one process, which read and write each other's buffers. */
#pragma once

#include <pthread.h>

#include "comm/collectives/endpoint.h"

/* What the endpoints share. */
typedef struct {
    pthread_mutex_t lock;
    bool spins; /* Every rank has a core. */
    bool aborted;
    struct pt_meeting *meetings;
    pt_arena arena;
} pt_thread_hub;

extern const pt_transport pt_thread_transport;

void pt_thread_hub_init(pt_thread_hub *hub, int world_size);
void pt_thread_hub_destroy(pt_thread_hub *hub);

/* With the lock held: sleeps until `signal` comes, or it is time to look at a deadline again. */
void pt_thread_hub_doze(pt_thread_hub *hub, pthread_cond_t *signal);
