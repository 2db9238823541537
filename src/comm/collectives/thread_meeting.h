/* What the members of one group share when they are threads. The hub's lock guards it. */
#pragma once

#include "comm/collectives/signature.h"
#include "comm/collectives/thread_transport.h"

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

    /* One of each a member. */
    int64_t *awaited_round;
    pt_signature *signatures;
    const void **sends;
    void **receives;
    pt_offer *offers;
} pt_meeting;

/* Without the lock. Where every rank has a core, watches `counter` for about as long as falling
 * asleep and being woken would take. Returns whether it has reached `target`. */
bool pt_thread_hub_spin(const pt_thread_hub *hub, const _Atomic int64_t *counter, int64_t target);

/* That of a pt_transport. */
pt_status pt_thread_exchange(pt_team *team, const pt_exchange *exchange, pt_error *err);
