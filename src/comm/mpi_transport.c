#include "comm/mpi_transport.h"

#include "base/count.h"
#include "comm/signature.h"
#include "comm/sum.h"

/* A group's inbox and outbox are each about this large, until its chunks get too small to send. */
enum { BOX_BYTES = 1 << 20, LEAST_CHUNK_BYTES = 32 << 10 };

/* MPI sees only these boxes, never the caller's buffers. A transfer that has begun cannot be
 * called back, and after a failure the caller frees its buffers. */
typedef struct {
    int64_t chunk_bytes;
    size_t slot_bytes;
    char *inbox, *outbox; /* A slot a member: a signature, then a chunk. */
    pt_signature *signatures;
    const void **terms;
    MPI_Request (*requests)[2]; /* A member's receive and send. */
} staging;

/* One collective in progress. The whole is cut into one piece a member, and each round moves the
 * chunk that starts `done` elements into every piece. */
typedef struct {
    const pt_team *team;
    staging *boxes;
    pt_dtype dtype;
    pt_signature signature;
    int64_t whole, piece, chunk, done; /* In elements. */
} transfer;

/* The analyser expects an MPI_Wait for each request, which would have no deadline. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */
int pt_mpi_send(const void *data, size_t bytes, int rank, int tag, MPI_Request *out)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_Isend(data, (int)bytes, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request);
    *out = request;
    return code;
}

static int start_receive(void *data, size_t bytes, int rank, int tag, MPI_Request *out)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int code = MPI_Irecv(data, (int)bytes, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request);
    *out = request;
    return code;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

void *pt_mpi_link(pt_team *team)
{
    pt_arena *arena = &team->endpoint->arena;
    int size = team->group.size;
    staging *boxes = PT_NEW(arena, staging, 1);
    boxes->chunk_bytes = pt_round_up(pt_ceil_div(BOX_BYTES, size), LEAST_CHUNK_BYTES);
    boxes->slot_bytes = sizeof(pt_signature) + (size_t)boxes->chunk_bytes;
    boxes->inbox = pt_arena_alloc(arena, (size_t)size, boxes->slot_bytes);
    boxes->outbox = pt_arena_alloc(arena, (size_t)size, boxes->slot_bytes);
    boxes->signatures = PT_NEW(arena, pt_signature, size);
    boxes->terms = PT_NEW(arena, const void *, size);
    boxes->requests = pt_arena_alloc(arena, (size_t)size, sizeof *boxes->requests);
    return boxes;
}

static char *slot_of(const transfer *t, char *box, int member)
{
    return box + (size_t)member * t->boxes->slot_bytes;
}

static char *chunk_of(const transfer *t, char *box, int member)
{
    return slot_of(t, box, member) + sizeof(pt_signature);
}

/* The last pieces of an all-reduce may be short, or empty. */
static int64_t chunk_count(const transfer *t, int member)
{
    int64_t piece = pt_min(t->piece, t->whole - member * t->piece);
    return pt_max(0, pt_min(t->chunk, piece - t->done));
}

static size_t chunk_bytes(const transfer *t, int member)
{
    return (size_t)(chunk_count(t, member) * pt_dtype_bytes(t->dtype));
}

/* Where a member's chunk lies in the whole. */
static int64_t offset_bytes(const transfer *t, int member)
{
    return pt_min(member * t->piece + t->done, t->whole) * pt_dtype_bytes(t->dtype);
}

static pt_status mpi_failed(const transfer *t, int code, pt_error *err)
{
    char reason[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, reason, &length);
    return pt_signature_lost_peer(t->team, &t->signature, reason, err);
}

static pt_status time_out(const transfer *t, pt_error *err)
{
    pt_rank_list awaited = {0};
    for (int member = 0; member < t->team->group.size; member++) {
        int finished = 0;
        MPI_Testall(2, t->boxes->requests[member], &finished, MPI_STATUSES_IGNORE);
        if (!finished)
            pt_rank_list_add(&awaited, t->team->ranks[member], t->team->endpoint->hosts);
    }
    return pt_signature_timed_out(t->team, &t->signature, &awaited, err);
}

static pt_status await_round(const transfer *t, pt_error *err)
{
    pt_endpoint *endpoint = t->team->endpoint;
    pt_wait wait = {0};
    do {
        int finished = 0;
        int code = MPI_Testall(2 * t->team->group.size, t->boxes->requests[0], &finished,
                               MPI_STATUSES_IGNORE);
        if (code == MPI_SUCCESS && finished)
            return PT_OK;
        if (endpoint->transport->is_aborted(endpoint))
            return pt_endpoint_echo(err);
        if (code != MPI_SUCCESS)
            return mpi_failed(t, code, err);
    } while (pt_wait_pause(&wait, endpoint->timeout_s));
    return time_out(t, err);
}

/* Fills the inbox from every peer, and sends each its own slot of the outbox; or when
 * `broadcasts`, this member's slot. */
static pt_status exchange(const transfer *t, bool broadcasts, pt_error *err)
{
    const pt_team *team = t->team;
    staging *boxes = t->boxes;
    int size = team->group.size, index = team->group.index, tag = PT_TAG_FIRST_GROUP + team->split;
    boxes->requests[index][0] = boxes->requests[index][1] = MPI_REQUEST_NULL;
    for (int member = 0; member < size; member++)
        if (member == index || !broadcasts)
            memcpy(slot_of(t, boxes->outbox, member), &t->signature, sizeof t->signature);

    /* Starting from its neighbour, so that not all members send to one at once. A receive has room
     * for any chunk, since the peer may have posted another collective. */
    for (int peer = (index + 1) % size; peer != index; peer = (peer + 1) % size) {
        int slot = broadcasts ? index : peer;
        int code = start_receive(slot_of(t, boxes->inbox, peer), boxes->slot_bytes,
                                 team->ranks[peer], tag, &boxes->requests[peer][0]);
        if (code == MPI_SUCCESS)
            code = pt_mpi_send(slot_of(t, boxes->outbox, slot),
                               sizeof t->signature + chunk_bytes(t, slot), team->ranks[peer], tag,
                               &boxes->requests[peer][1]);
        if (code != MPI_SUCCESS)
            return mpi_failed(t, code, err);
    }
    PT_TRY(await_round(t, err));

    for (int member = 0; member < size; member++)
        memcpy(&boxes->signatures[member],
               slot_of(t, member == index ? boxes->outbox : boxes->inbox, member),
               sizeof t->signature);
    return pt_signature_check(team, boxes->signatures, err);
}

/* Sums this member's chunk of everyone's `whole` into `out`. */
static pt_status reduce_chunk(const transfer *t, const char *whole, void *out, pt_error *err)
{
    staging *boxes = t->boxes;
    int size = t->team->group.size, index = t->team->group.index;
    for (int member = 0; member < size; member++) {
        const char *chunk = whole + offset_bytes(t, member);
        boxes->terms[member] = member == index ? chunk : chunk_of(t, boxes->inbox, member);
        if (member != index)
            memcpy(chunk_of(t, boxes->outbox, member), chunk, chunk_bytes(t, member));
    }
    PT_TRY(exchange(t, false, err));
    pt_sum_in_order(t->dtype, out, boxes->terms, size, 0, chunk_count(t, index));
    return PT_OK;
}

/* Puts every member's chunk into `whole`. */
static pt_status gather_chunk(const transfer *t, const void *own, char *whole, pt_error *err)
{
    int index = t->team->group.index;
    memcpy(chunk_of(t, t->boxes->outbox, index), own, chunk_bytes(t, index));
    PT_TRY(exchange(t, true, err));
    for (int member = 0; member < t->team->group.size; member++) {
        const void *from = member == index ? own : chunk_of(t, t->boxes->inbox, member);
        char *to = whole + offset_bytes(t, member);
        if (to != from)
            memcpy(to, from, chunk_bytes(t, member));
    }
    return PT_OK;
}

static pt_status move_chunk(const transfer *t, const pt_collective *collective, pt_error *err)
{
    const char *send = collective->send;
    char *receive = collective->receive;
    int64_t done_bytes = t->done * pt_dtype_bytes(t->dtype);
    if (collective->kind == PT_ALL_GATHER)
        return gather_chunk(t, send + done_bytes, receive, err);
    if (collective->kind == PT_REDUCE_SCATTER)
        return reduce_chunk(t, send, receive + done_bytes, err);
    char *sum = receive + offset_bytes(t, t->team->group.index);
    PT_TRY(reduce_chunk(t, send, sum, err));
    return gather_chunk(t, sum, receive, err);
}

pt_status pt_mpi_run(pt_team *team, const pt_collective *collective, pt_error *err)
{
    /* An earlier failure may have left transfers in the boxes. */
    if (team->endpoint->transport->is_aborted(team->endpoint))
        return pt_endpoint_echo(err);
    staging *boxes = team->link;
    int64_t size = team->group.size, count = collective->count;
    bool counts_whole = collective->kind == PT_ALL_REDUCE;
    transfer t = {
        .team = team,
        .boxes = boxes,
        .dtype = collective->dtype,
        .signature = pt_signature_of(collective),
        .whole = counts_whole ? count : count * size,
        .piece = counts_whole ? pt_ceil_div(count, size) : count,
        .chunk = boxes->chunk_bytes / pt_dtype_bytes(collective->dtype),
    };
    if (count == 0)
        return exchange(&t, true, err);
    for (; t.done < t.piece; t.done += t.chunk)
        PT_TRY(move_chunk(&t, collective, err));
    return PT_OK;
}
