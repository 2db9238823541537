/* The part of a pt_comm that both transports share: splitting, and queueing on a stream. */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "base/clock.h"
#include "comm/collectives/waiting.h"
#include "comm/comm.h"

typedef struct pt_endpoint pt_endpoint;

/* One member's view of a group. */
typedef struct {
    pt_group group;
    pt_endpoint *endpoint;
    int split;  /* The split that made the group, counted from 1. The world is 0. */
    int *ranks; /* The members' ranks in the world. */
    void *link; /* The transport's state for this group. */
} pt_team;

/* A transport sees only teams of two or more. */
typedef struct {
    void *(*link)(pt_team *team);
    /* run and exchange return when this member's buffers are its own again, on failure too. */
    pt_status (*run)(pt_team *team, const pt_collective *collective, pt_error *err);
    pt_status (*exchange)(pt_team *team, const pt_exchange *exchange, pt_error *err);
    void (*abort)(pt_endpoint *endpoint);
    bool (*is_aborted)(pt_endpoint *endpoint);
} pt_transport;

/* The job fills in the fields down to `timeout_s`, zeroes the rest, and frees `arena`. */
struct pt_endpoint {
    pt_comm comm; /* pt_endpoint_run sets its `api`. */
    const pt_transport *transport;
    void *shared; /* The transport's state for the whole job. */
    const pt_host *hosts;
    double timeout_s;

    pt_arena arena;
    pt_team *world;
    int n_splits;
    atomic_bool lost_peer; /* This rank's failure may be only a symptom of another's. */

    /* The first error that a collective gave. The device may instead hold an empty one, from a
     * stream that only saw the abort. */
    atomic_bool has_cause;
    pt_error cause;

    bool (*got_sigterm)(void); /* May be NULL. */
    double stuck_s; /* After that signal, a wait of this length may be the rank's last. */
    atomic_bool has_reported_wait;
};

typedef pt_status pt_rank_main(pt_comm *comm, void *context, pt_error *err);

/* Runs one rank, and aborts the job if it fails. */
pt_status pt_endpoint_run(pt_endpoint *endpoint, pt_rank_main *rank_main, void *context,
                          pt_error *err);

/* These four serve a rank whose collectives go through NCCL as well. Any thread may call them, on
 * the `comm` that rank_main got. */
bool pt_endpoint_is_aborted(pt_comm *comm);

/* Aborts the job for a failure that may be a symptom of a peer's. May add the host to `cause`. */
void pt_endpoint_lose_peer(pt_comm *comm, pt_error *cause);

/* Every wait for peers polls this. It is true at most once, when the rank is stuck after SIGTERM.
 * The caller then describes its wait to pt_endpoint_report_wait, from the word "waiting" on. */
bool pt_endpoint_must_report_wait(pt_comm *comm, double waited_s);
void pt_endpoint_report_wait(pt_comm *comm, const char *waiting);

/* Fails without a message, for a wait that ended because another rank failed. */
static inline pt_status pt_endpoint_echo(pt_error *err)
{
    err->message[0] = '\0';
    return PT_ERR_RUN;
}
