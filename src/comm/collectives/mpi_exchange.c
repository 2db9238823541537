/* Messages between processes. As in collectives, MPI sees only the group's box. Each message goes
 * through it in chunks at its own pace, since its peer may not have begun when another's has. */
#include "base/count.h"
#include "comm/collectives/mpi_transport.h"
#include "comm/collectives/signature.h"

enum { CHUNK_BYTES = 256 << 10 };

typedef struct {
    pt_label label;
    char chunk[CHUNK_BYTES];
} packet;

_Static_assert(PT_EXCHANGE_MAX_MESSAGES * sizeof(packet) <= PT_MPI_BOX_BYTES, "the box holds them");

typedef struct {
    const pt_team *team;
    const pt_exchange *exchange;
    int64_t bytes;

    /* Each array has an element for each message. */
    packet *packets;
    MPI_Request requests[PT_EXCHANGE_MAX_MESSAGES];
    int64_t done_bytes[PT_EXCHANGE_MAX_MESSAGES];
    bool ended[PT_EXCHANGE_MAX_MESSAGES];
} traffic;

static size_t chunk_bytes(const traffic *t, int nth)
{
    return (size_t)pt_min(CHUNK_BYTES, t->bytes - t->done_bytes[nth]);
}

static pt_status check_mpi(const traffic *t, int code, pt_error *err)
{
    if (code == MPI_SUCCESS)
        return PT_OK;
    return pt_exchange_lost_peer(t->team, t->exchange, t->ended, pt_mpi_reason(code).message, err);
}

static pt_status begin_chunk(traffic *t, int nth, pt_error *err)
{
    const pt_message *message = &t->exchange->messages[nth];
    packet *p = &t->packets[nth];
    int rank = t->team->ranks[message->peer], tag = PT_TAG_FIRST_GROUP + 2 * t->team->split + 1;
    /* A receive has room for any chunk, since the peer may have sent another message. */
    if (!message->sends)
        return check_mpi(t, pt_mpi_receive(p, sizeof *p, rank, tag, &t->requests[nth]), err);
    size_t bytes = chunk_bytes(t, nth);
    p->label = pt_label_of(t->exchange, message);
    if (bytes > 0)
        memcpy(p->chunk, (char *)message->data + t->done_bytes[nth], bytes);
    return check_mpi(t, pt_mpi_send(p, sizeof p->label + bytes, rank, tag, &t->requests[nth]), err);
}

static pt_status end_chunk(traffic *t, int nth, pt_error *err)
{
    const pt_message *message = &t->exchange->messages[nth];
    const packet *p = &t->packets[nth];
    size_t bytes = chunk_bytes(t, nth);
    if (!message->sends) {
        pt_label expected = pt_label_of(t->exchange, message);
        PT_TRY(pt_label_check(t->team, message->peer, &p->label, t->team->group.index, &expected,
                              err));
        if (bytes > 0)
            memcpy((char *)message->data + t->done_bytes[nth], p->chunk, bytes);
    }
    t->done_bytes[nth] += (int64_t)bytes;
    t->ended[nth] = t->done_bytes[nth] == t->bytes;
    return PT_OK;
}

/* Yields a message whose chunk has gone or come, or MPI_UNDEFINED when all have ended. */
static pt_status await_chunk(traffic *t, int *nth, pt_error *err)
{
    pt_endpoint *endpoint = t->team->endpoint;
    pt_wait wait = {0};
    do {
        int finished = 0;
        int code =
            MPI_Testany(t->exchange->n_messages, t->requests, nth, &finished, MPI_STATUS_IGNORE);
        if (code == MPI_SUCCESS && finished)
            return PT_OK;
        if (endpoint->transport->is_aborted(endpoint))
            return pt_endpoint_echo(err);
        PT_TRY(check_mpi(t, code, err));
        if (pt_endpoint_must_report_wait(&endpoint->comm, wait.waited_s))
            pt_exchange_report_wait(t->team, t->exchange, t->ended);
    } while (pt_wait_pause(&wait, endpoint->timeout_s));
    return pt_exchange_timed_out(t->team, t->exchange, t->ended, err);
}

pt_status pt_mpi_exchange(pt_team *team, const pt_exchange *exchange, pt_error *err)
{
    /* An earlier failure may have left transfers in the box. */
    if (team->endpoint->transport->is_aborted(team->endpoint))
        return pt_endpoint_echo(err);
    traffic t = {
        .team = team,
        .exchange = exchange,
        .bytes = exchange->count * pt_dtype_bytes(exchange->dtype),
        .packets = pt_mpi_box(team),
    };
    for (int nth = 0; nth < exchange->n_messages; nth++)
        PT_TRY(begin_chunk(&t, nth, err));
    for (;;) {
        int nth = MPI_UNDEFINED;
        PT_TRY(await_chunk(&t, &nth, err));
        if (nth == MPI_UNDEFINED)
            return PT_OK;
        PT_TRY(end_chunk(&t, nth, err));
        if (!t.ended[nth])
            PT_TRY(begin_chunk(&t, nth, err));
    }
}
