#include "comm/collectives/mpi_transport.h"

#include "base/count.h"
#include "comm/collectives/signature.h"
#include "comm/collectives/sum.h"

/* A group's inbox and outbox are each about PT_MPI_BOX_BYTES, until its chunks get too small. */
enum { LEAST_CHUNK_BYTES = 32 << 10 };

/* MPI sees only these boxes, never the caller's buffers. A transfer that has begun cannot be
 * called back, and after a failure the caller frees its buffers. */
typedef struct {
    int64_t chunk_bytes;
    size_t slot_bytes;
    char *inbox, *outbox; /* Each member's slot holds a signature, then a chunk. */
    pt_signature *signatures;
    const void **terms;
    MPI_Request (*requests)[2]; /* Each member's receive and send. */
} staging;

/* One collective in progress. The whole is cut into one piece a member, and each round moves the
 * chunk that starts `done` elements into every piece. */
typedef struct {
    const pt_team *team;
    staging *boxes;
    const pt_collective *collective;
    pt_signature signature;
    int64_t item_bytes;
    /* Counts of elements. `piece` is that of the longest piece. */
    int64_t whole, piece, chunk, done;
    bool sums_whole; /* Every member sums the whole buffer, instead of one piece. */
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

int pt_mpi_receive(void *data, size_t bytes, int rank, int tag, MPI_Request *out)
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
    boxes->chunk_bytes = pt_round_up(pt_ceil_div(PT_MPI_BOX_BYTES, size), LEAST_CHUNK_BYTES);
    boxes->slot_bytes = sizeof(pt_signature) + (size_t)boxes->chunk_bytes;
    boxes->inbox = pt_arena_alloc(arena, (size_t)size, boxes->slot_bytes);
    boxes->outbox = pt_arena_alloc(arena, (size_t)size, boxes->slot_bytes);
    boxes->signatures = PT_NEW(arena, pt_signature, size);
    boxes->terms = PT_NEW(arena, const void *, size);
    boxes->requests = pt_arena_alloc(arena, (size_t)size, sizeof *boxes->requests);
    return boxes;
}

void *pt_mpi_box(const pt_team *team)
{
    return ((staging *)team->link)->inbox;
}

pt_error pt_mpi_reason(int code)
{
    pt_error reason;
    _Static_assert(sizeof reason.message >= MPI_MAX_ERROR_STRING, "an error holds MPI's words");
    int length;
    MPI_Error_string(code, reason.message, &length);
    return reason;
}

static char *slot_of(const transfer *t, char *box, int member)
{
    return box + (size_t)member * t->boxes->slot_bytes;
}

static char *chunk_of(const transfer *t, char *box, int member)
{
    return slot_of(t, box, member) + sizeof(pt_signature);
}

/* Returns the size of this round's chunk of a piece of `count` elements. */
static size_t chunk_bytes_of(const transfer *t, int64_t count)
{
    return (size_t)(pt_max(0, pt_min(t->chunk, count - t->done)) * t->item_bytes);
}

/* Returns the size of what a member's slot of the outbox holds. The last pieces of an all-reduce
 * may be short. */
static size_t chunk_bytes(const transfer *t, int member)
{
    const pt_group *group = &t->team->group;
    if (t->collective->kind == PT_ALL_TO_ALL)
        return chunk_bytes_of(
            t, pt_all_to_all_count(t->collective, group->size, group->index, member));
    return chunk_bytes_of(t, t->sums_whole ? t->whole
                                           : pt_min(t->piece, t->whole - member * t->piece));
}

/* Where a member's chunk lies in the whole. */
static int64_t offset_bytes(const transfer *t, int member)
{
    return pt_min(member * t->piece + t->done, t->whole) * t->item_bytes;
}

static pt_status mpi_failed(const transfer *t, int code, pt_error *err)
{
    return pt_signature_lost_peer(t->team, &t->signature, pt_mpi_reason(code).message, err);
}

static pt_rank_list late_members(const transfer *t)
{
    pt_rank_list awaited = {0};
    for (int member = 0; member < t->team->group.size; member++) {
        int finished = 0;
        MPI_Testall(2, t->boxes->requests[member], &finished, MPI_STATUSES_IGNORE);
        if (!finished)
            pt_rank_list_add(&awaited, t->team->ranks[member], t->team->endpoint->hosts);
    }
    return awaited;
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
        if (pt_endpoint_must_report_wait(&endpoint->comm, wait.waited_s)) {
            pt_rank_list awaited = late_members(t);
            pt_signature_report_wait(t->team, &t->signature, &awaited);
        }
    } while (pt_wait_pause(&wait, endpoint->timeout_s));
    pt_rank_list awaited = late_members(t);
    return pt_signature_timed_out(t->team, &t->signature, &awaited, err);
}

/* Fills the inbox from every peer, and sends each its own slot of the outbox; or when
 * `broadcasts`, this member's slot. */
static pt_status run_round(const transfer *t, bool broadcasts, pt_error *err)
{
    const pt_team *team = t->team;
    staging *boxes = t->boxes;
    int size = team->group.size, index = team->group.index;
    int tag = PT_TAG_FIRST_GROUP + 2 * team->split;
    boxes->requests[index][0] = boxes->requests[index][1] = MPI_REQUEST_NULL;
    for (int member = 0; member < size; member++)
        if (member == index || !broadcasts)
            memcpy(slot_of(t, boxes->outbox, member), &t->signature, sizeof t->signature);

    /* Each member starts from its neighbour, so that not all members send to one at once. A receive
     * has room for any chunk, since the peer may have posted another collective. */
    for (int peer = (index + 1) % size; peer != index; peer = (peer + 1) % size) {
        int slot = broadcasts ? index : peer;
        int code = pt_mpi_receive(slot_of(t, boxes->inbox, peer), boxes->slot_bytes,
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

static void sum_terms(const transfer *t, void *out)
{
    const pt_group *group = &t->team->group;
    pt_sum_in_order(t->collective, out, t->boxes->terms, group->size, 0,
                    (int64_t)chunk_bytes(t, group->index) / t->item_bytes);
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
    PT_TRY(run_round(t, false, err));
    sum_terms(t, out);
    return PT_OK;
}

/* Puts every member's chunk into `whole`. */
static pt_status gather_chunk(const transfer *t, const void *own, char *whole, pt_error *err)
{
    int index = t->team->group.index;
    memcpy(chunk_of(t, t->boxes->outbox, index), own, chunk_bytes(t, index));
    PT_TRY(run_round(t, true, err));
    for (int member = 0; member < t->team->group.size; member++) {
        const void *from = member == index ? own : chunk_of(t, t->boxes->inbox, member);
        char *to = whole + offset_bytes(t, member);
        if (to != from)
            memcpy(to, from, chunk_bytes(t, member));
    }
    return PT_OK;
}

/* Every member gets everyone's chunk and makes the same sum. */
static pt_status sum_whole_chunk(const transfer *t, const char *own, char *out, pt_error *err)
{
    staging *boxes = t->boxes;
    int size = t->team->group.size, index = t->team->group.index;
    memcpy(chunk_of(t, boxes->outbox, index), own, chunk_bytes(t, index));
    PT_TRY(run_round(t, true, err));
    for (int member = 0; member < size; member++)
        boxes->terms[member] = member == index ? own : chunk_of(t, boxes->inbox, member);
    sum_terms(t, out);
    return PT_OK;
}

/* One round of an all-to-all. */
static pt_status swap_chunks(const transfer *t, pt_error *err)
{
    const pt_collective *c = t->collective;
    int size = t->team->group.size, index = t->team->group.index;
    int64_t first = t->done;
    for (int member = 0; member < size; member++) {
        if (chunk_bytes(t, member) > 0)
            memcpy(chunk_of(t, member == index ? t->boxes->inbox : t->boxes->outbox, member),
                   (const char *)c->send + first * t->item_bytes, chunk_bytes(t, member));
        first += pt_all_to_all_count(c, size, index, member);
    }
    PT_TRY(run_round(t, false, err));
    first = t->done;
    for (int member = 0; member < size; member++) {
        int64_t count = pt_all_to_all_count(c, size, member, index);
        if (count > t->done)
            memcpy((char *)c->receive + first * t->item_bytes, chunk_of(t, t->boxes->inbox, member),
                   chunk_bytes_of(t, count));
        first += count;
    }
    return PT_OK;
}

static pt_status move_chunk(const transfer *t, pt_error *err)
{
    const char *send = t->collective->send;
    char *receive = t->collective->receive;
    int64_t done_bytes = t->done * t->item_bytes;
    switch (t->collective->kind) {
    case PT_ALL_GATHER: return gather_chunk(t, send + done_bytes, receive, err);
    case PT_REDUCE_SCATTER: return reduce_chunk(t, send, receive + done_bytes, err);
    case PT_ALL_TO_ALL: return swap_chunks(t, err);
    case PT_ALL_REDUCE: break;
    }
    if (t->sums_whole)
        return sum_whole_chunk(t, send + done_bytes, receive + done_bytes, err);
    char *sum = receive + offset_bytes(t, t->team->group.index);
    PT_TRY(reduce_chunk(t, send, sum, err));
    return gather_chunk(t, sum, receive, err);
}

static void cut_into_pieces(transfer *t)
{
    const pt_collective *c = t->collective;
    int size = t->team->group.size;
    if (c->kind == PT_ALL_TO_ALL) {
        for (int from = 0; from < size; from++)
            for (int to = 0; to < size; to++)
                t->piece = pt_max(t->piece, pt_all_to_all_count(c, size, from, to));
    } else if (c->kind == PT_ALL_REDUCE) {
        /* An all-reduce takes one round in place of two, where that sends no more or very
         * little. */
        t->sums_whole = c->count <= t->chunk &&
                        (size == 2 || c->count * t->item_bytes * size <= LEAST_CHUNK_BYTES);
        t->whole = c->count;
        t->piece = t->sums_whole ? c->count : pt_ceil_div(c->count, size);
    } else {
        t->whole = c->count * size;
        t->piece = c->count;
    }
}

pt_status pt_mpi_run(pt_team *team, const pt_collective *collective, pt_error *err)
{
    /* An earlier failure may have left transfers in the boxes. */
    if (team->endpoint->transport->is_aborted(team->endpoint))
        return pt_endpoint_echo(err);
    staging *boxes = team->link;
    transfer t = {
        .team = team,
        .boxes = boxes,
        .collective = collective,
        .signature = pt_signature_of(team, collective),
        .item_bytes = pt_dtype_bytes(collective->dtype),
        .chunk = boxes->chunk_bytes / pt_dtype_bytes(collective->dtype),
    };
    cut_into_pieces(&t);
    if (t.piece == 0)
        return run_round(&t, true, err);
    for (; t.done < t.piece; t.done += t.chunk)
        PT_TRY(move_chunk(&t, err));
    return PT_OK;
}
