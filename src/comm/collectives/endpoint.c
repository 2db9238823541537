#include "comm/collectives/endpoint.h"

typedef struct {
    pt_team *team;
    union {
        pt_collective collective;
        pt_exchange exchange;
    };
} queued_call;

_Static_assert(sizeof(queued_call) <= sizeof((pt_host_call_op){0}.args), "a host call holds it");

static void abort_for(pt_endpoint *endpoint, const pt_error *cause)
{
    if (cause->message[0] && !atomic_exchange(&endpoint->has_cause, true))
        endpoint->cause = *cause;
    /* This rank's own thread may not see the error for a while, and its peers need not wait. */
    endpoint->transport->abort(endpoint);
}

bool pt_endpoint_is_aborted(pt_comm *comm)
{
    pt_endpoint *endpoint = (pt_endpoint *)comm;
    return endpoint->transport->is_aborted(endpoint);
}

void pt_endpoint_lose_peer(pt_comm *comm, pt_error *cause)
{
    pt_endpoint *endpoint = (pt_endpoint *)comm;
    endpoint->lost_peer = true;
    /* A job's message names the host only where ranks are processes. */
    if (!endpoint->hosts[comm->rank].name[0])
        pt_error_context(cause, "on %s", pt_host_here().name);
    abort_for(endpoint, cause);
}

bool pt_endpoint_must_report_wait(pt_comm *comm, double waited_s)
{
    pt_endpoint *endpoint = (pt_endpoint *)comm;
    return waited_s >= endpoint->stuck_s && endpoint->got_sigterm && endpoint->got_sigterm() &&
           !atomic_exchange(&endpoint->has_reported_wait, true);
}

void pt_endpoint_report_wait(pt_comm *comm, const char *waiting)
{
    fprintf(stderr, "ptrain: warning: rank %d on %s got SIGTERM and is still %s\n", comm->rank,
            ((pt_endpoint *)comm)->hosts[comm->rank].name, waiting);
}

static pt_status run_now(pt_team *team, const pt_collective *collective, pt_error *err)
{
    if (team->group.size == 1) {
        int64_t count = pt_all_to_all_count(collective, 1, 0, 0);
        if (collective->receive != collective->send && count > 0)
            memcpy(collective->receive, collective->send,
                   (size_t)(count * pt_dtype_bytes(collective->dtype)));
        return PT_OK;
    }
    pt_endpoint *endpoint = team->endpoint;
    pt_status status = endpoint->transport->run(team, collective, err);
    if (status != PT_OK)
        abort_for(endpoint, err);
    return status;
}

static pt_status run_queued(const void *args, pt_error *err)
{
    queued_call call;
    memcpy(&call, args, sizeof call);
    return run_now(call.team, &call.collective, err);
}

static void post(pt_group *group, pt_stream *stream, const pt_collective *collective)
{
    queued_call call = {.team = (pt_team *)group, .collective = *collective};
    pt_op op = {.kind = PT_OP_HOST_CALL, .host_call.function = run_queued};
    memcpy(op.host_call.args, &call, sizeof call);
    pt_launch(stream, &op);
}

static pt_status exchange_queued(const void *args, pt_error *err)
{
    queued_call call;
    memcpy(&call, args, sizeof call);
    pt_endpoint *endpoint = call.team->endpoint;
    pt_status status = endpoint->transport->exchange(call.team, &call.exchange, err);
    if (status != PT_OK)
        abort_for(endpoint, err);
    return status;
}

static void post_exchange(pt_group *group, pt_stream *stream, const pt_exchange *exchange)
{
    queued_call call = {.team = (pt_team *)group, .exchange = *exchange};
    pt_op op = {.kind = PT_OP_HOST_CALL, .host_call.function = exchange_queued};
    memcpy(op.host_call.args, &call, sizeof call);
    pt_launch(stream, &op);
}

/* Makes the team of the ranks that passed this rank's colour. */
static pt_team *new_team(pt_endpoint *endpoint, const char *name, const double *colours)
{
    pt_comm *comm = &endpoint->comm;
    pt_team *team = PT_NEW(&endpoint->arena, pt_team, 1);
    *team = (pt_team){
        .group = {.comm = comm, .name = name},
        .endpoint = endpoint,
        .split = endpoint->n_splits++,
    };
    for (int rank = 0; rank < comm->world_size; rank++) {
        if (rank == comm->rank)
            team->group.index = team->group.size;
        if (colours[rank] == colours[comm->rank])
            *PT_PUSH(&endpoint->arena, team->ranks, team->group.size) = rank;
    }
    if (team->group.size > 1)
        team->link = endpoint->transport->link(team);
    return team;
}

static pt_status split(pt_comm *comm, const char *name, int colour, pt_group **out, pt_error *err)
{
    pt_endpoint *endpoint = (pt_endpoint *)comm;
    double *colours = PT_NEW(&endpoint->arena, double, comm->world_size);
    if (!endpoint->world)
        endpoint->world = new_team(endpoint, "world", colours);
    pt_collective gather = {
        .kind = PT_ALL_GATHER,
        .dtype = PT_F64,
        .count = 1,
        .send = &(double){colour},
        .receive = colours,
        .subject = pt_arena_printf(&endpoint->arena, "the members of \"%s\"", name),
    };
    PT_TRY(run_now(endpoint->world, &gather, err));
    *out = &new_team(endpoint, name, colours)->group;
    return PT_OK;
}

static void abort_job(pt_comm *comm)
{
    pt_endpoint *endpoint = (pt_endpoint *)comm;
    endpoint->transport->abort(endpoint);
}

pt_status pt_endpoint_run(pt_endpoint *endpoint, pt_rank_main *rank_main, void *context,
                          pt_error *err)
{
    static const pt_comm_api api = {
        .split = split, .post = post, .exchange = post_exchange, .abort = abort_job};
    endpoint->comm.api = &api;
    err->message[0] = '\0';
    pt_status status = rank_main(&endpoint->comm, context, err);
    if (endpoint->has_cause && (status == PT_OK || !err->message[0])) {
        *err = endpoint->cause;
        status = PT_ERR_RUN;
    }
    if (status != PT_OK)
        abort_job(&endpoint->comm);
    return status;
}
