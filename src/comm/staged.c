#include "comm/staged.h"

#include "base/count.h"

typedef struct {
    pt_comm comm;
    pt_arena *arena;
    pt_comm *host;
    pt_device *device;
    int64_t box_bytes;
} staged_comm;

typedef struct {
    pt_group group;
    pt_group *host;
    char *box;
    int64_t slot_bytes; /* The box has one slot a member. */
} staged_group;

static pt_status split(pt_comm *comm, const char *name, int colour, pt_group **out, pt_error *err)
{
    staged_comm *self = (staged_comm *)comm;
    staged_group *group = PT_NEW(self->arena, staged_group, 1);
    PT_TRY(self->host->api->split(self->host, name, colour, &group->host, err));
    group->group = *group->host;
    group->group.comm = comm;
    int size = group->group.size;
    group->slot_bytes = pt_round_up(pt_ceil_div(self->box_bytes, size), pt_dtype_bytes(PT_F64));
    void *box = NULL;
    PT_TRY(self->device->api->alloc(self->device, PT_STAGING_MEMORY, size * group->slot_bytes, &box,
                                    err));
    group->box = box;
    *out = &group->group;
    return PT_OK;
}

/* Moves `bytes` of each of `n_pieces`, which lie a stride apart. */
static void transfer(pt_stream *stream, int n_pieces, char *to, int64_t to_stride, const char *from,
                     int64_t from_stride, int64_t bytes)
{
    for (int i = 0; i < n_pieces; i++) {
        pt_transfer_op move = {to + i * to_stride, from + i * from_stride, bytes};
        pt_launch(stream, &(pt_op){PT_OP_TRANSFER, .transfer = move});
    }
}

/* Each round is the same collective, in place in the box, on the next chunk of every piece. */
static void post(pt_group *group, pt_stream *stream, const pt_collective *collective)
{
    const staged_group *self = (staged_group *)group;
    bool sends_whole = collective->kind == PT_REDUCE_SCATTER;
    bool receives_whole = collective->kind == PT_ALL_GATHER;
    bool in_pieces = sends_whole || receives_whole;
    int64_t item_bytes = pt_dtype_bytes(collective->dtype);
    int64_t piece_bytes = collective->count * item_bytes;
    int64_t most_bytes = self->slot_bytes * (in_pieces ? 1 : group->size);
    for (int64_t done = 0; done < piece_bytes; done += most_bytes) {
        int64_t bytes = pt_min(most_bytes, piece_bytes - done);
        char *own = self->box + (in_pieces ? group->index * bytes : 0);
        char *send = sends_whole ? self->box : own, *receive = receives_whole ? self->box : own;
        pt_collective round = *collective;
        round.count = bytes / item_bytes;
        round.send = send;
        round.receive = receive;
        transfer(stream, sends_whole ? group->size : 1, send, bytes,
                 (const char *)collective->send + done, piece_bytes, bytes);
        pt_comm_post(self->host, stream, &round);
        transfer(stream, receives_whole ? group->size : 1, (char *)collective->receive + done,
                 piece_bytes, receive, bytes, bytes);
    }
}

static void abort_job(pt_comm *comm)
{
    pt_comm *host = ((staged_comm *)comm)->host;
    host->api->abort(host);
}

pt_comm *pt_staged_comm(pt_arena *arena, pt_comm *host, pt_device *device, int64_t box_bytes)
{
    static const pt_comm_api api = {.split = split, .post = post, .abort = abort_job};
    staged_comm *self = PT_NEW(arena, staged_comm, 1);
    *self = (staged_comm){{&api, host->rank, host->world_size}, arena, host, device, box_bytes};
    return &self->comm;
}
