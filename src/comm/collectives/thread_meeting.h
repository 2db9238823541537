/* What ranks share when they are threads: a meeting for each group, and one hub, whose lock guards
 * them all. */
#pragma once

#include <pthread.h>

#include "comm/collectives/signature.h"

/* A member's exchange, while it runs. */
typedef struct {
    const pt_exchange *exchange;
    bool matched[PT_EXCHANGE_MAX_MESSAGES], ended[PT_EXCHANGE_MAX_MESSAGES];
} pt_offer;

typedef struct pt_meeting {
    struct pt_meeting *next;
    int split, first_rank;
    pthread_cond_t moved_on;

    /* Members meet twice a collective: to enter it and to leave it. */
    _Atomic int64_t round;
    int n_arrived;

    _Atomic int64_t n_offer_changes;

    /* Each array has an element for each member. */
    int64_t *awaited_round;
    pt_signature *signatures;
    const void **sends;
    void **receives;
    pt_offer *offers;
} pt_meeting;

/* What the endpoints share. */
typedef struct {
    pthread_mutex_t lock;
    bool spins; /* Waits may spin, since every rank has a core. */
    bool aborted;
    struct pt_meeting *meetings;
    pt_arena arena;
} pt_thread_hub;

void pt_thread_hub_init(pt_thread_hub *hub, int world_size);
void pt_thread_hub_destroy(pt_thread_hub *hub);

/* Needs the lock. Sleeps until `signal` comes, or it is time to look at a deadline again. */
void pt_thread_hub_doze(pt_thread_hub *hub, pthread_cond_t *signal);

/* Must be called without the lock. Where every rank has a core, watches `counter` for about as long
 * as falling asleep and being woken would take. Returns whether it has reached `target`. */
bool pt_thread_hub_spin(const pt_thread_hub *hub, const _Atomic int64_t *counter, int64_t target);

/* Implements a pt_transport's exchange. */
pt_status pt_thread_exchange(pt_team *team, const pt_exchange *exchange, pt_error *err);
