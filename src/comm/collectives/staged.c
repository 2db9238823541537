#include "comm/collectives/staged.h"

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
    int64_t slot_bytes; /* The pinned buffer, `box`, has a slot of this size for each member. */
    char *spill;        /* Pageable host memory, for data that cannot move in rounds. */
    int64_t spill_bytes;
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
        pt_transfer_op move = {
            .to = to + i * to_stride, .from = from + i * from_stride, .bytes = bytes};
        pt_launch(stream, &(pt_op){.kind = PT_OP_TRANSFER, .transfer = move});
    }
}

/* The device cannot allocate in a capture, but the arena can. Queued work may still use an
 * outgrown spill, so that stays. */
static char *spill_of(staged_group *self, int64_t bytes)
{
    if (!self->spill || bytes > self->spill_bytes) {
        self->spill_bytes = pt_max(bytes, 2 * self->spill_bytes);
        self->spill =
            PT_NEW(((staged_comm *)self->group.comm)->arena, char, (size_t)self->spill_bytes);
    }
    return self->spill;
}

static pt_status copy_now(const void *args, pt_error *err)
{
    (void)err;
    pt_transfer_op move;
    memcpy(&move, args, sizeof move);
    memcpy(move.to, move.from, (size_t)move.bytes);
    return PT_OK;
}

/* Moves bytes from the device to the spill, or back, through the box. */
static void relay(const staged_group *self, pt_stream *stream, bool to_spill, char *to,
                  const char *from, int64_t bytes)
{
    int64_t box_bytes = self->slot_bytes * self->group.size;
    for (int64_t done = 0; done < bytes; done += box_bytes) {
        int64_t now_bytes = pt_min(box_bytes, bytes - done);
        pt_transfer_op in = {.to = self->box, .from = from + done, .bytes = now_bytes};
        pt_transfer_op out = {.to = to + done, .from = self->box, .bytes = now_bytes};
        pt_op on_device = {.kind = PT_OP_TRANSFER, .transfer = to_spill ? in : out};
        pt_op on_host = {.kind = PT_OP_HOST_CALL, .host_call.function = copy_now};
        memcpy(on_host.host_call.args, to_spill ? &out : &in, sizeof in);
        pt_launch(stream, to_spill ? &on_device : &on_host);
        pt_launch(stream, to_spill ? &on_host : &on_device);
    }
}

/* Messages go whole. In rounds, one would wait for the other messages of its exchange, whose peers
 * may be waiting for it to end. */
static void post_exchange(pt_group *group, pt_stream *stream, const pt_exchange *exchange)
{
    staged_group *self = (staged_group *)group;
    int64_t bytes = exchange->count * pt_dtype_bytes(exchange->dtype);
    char *spill = spill_of(self, exchange->n_messages * bytes);
    pt_exchange on_host = *exchange;
    for (int i = 0; i < exchange->n_messages; i++) {
        on_host.messages[i].data = spill + i * bytes;
        if (exchange->messages[i].sends)
            relay(self, stream, true, spill + i * bytes, exchange->messages[i].data, bytes);
    }
    pt_comm_exchange(self->host, stream, &on_host);
    for (int i = 0; i < exchange->n_messages; i++)
        if (!exchange->messages[i].sends)
            relay(self, stream, false, exchange->messages[i].data, spill + i * bytes, bytes);
}

/* An all-to-all goes whole too, so that members compare the caller's own shares. */
static void post_all_to_all(staged_group *self, pt_stream *stream, const pt_collective *collective)
{
    int size = self->group.size, index = self->group.index;
    int64_t item_bytes = pt_dtype_bytes(collective->dtype), sent_bytes = 0, received_bytes = 0;
    for (int member = 0; member < size; member++) {
        sent_bytes += pt_all_to_all_count(collective, size, index, member) * item_bytes;
        received_bytes += pt_all_to_all_count(collective, size, member, index) * item_bytes;
    }
    char *spill = spill_of(self, sent_bytes + received_bytes);
    pt_collective on_host = *collective;
    on_host.send = spill;
    on_host.receive = spill + sent_bytes;
    relay(self, stream, true, spill, collective->send, sent_bytes);
    pt_comm_post(self->host, stream, &on_host);
    relay(self, stream, false, collective->receive, on_host.receive, received_bytes);
}

/* Each round is the same collective, in place in the box, on the next chunk of every piece. */
static void post_in_rounds(const staged_group *self, pt_stream *stream,
                           const pt_collective *collective)
{
    const pt_group *group = &self->group;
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

static void post(pt_group *group, pt_stream *stream, const pt_collective *collective)
{
    if (collective->kind == PT_ALL_TO_ALL)
        post_all_to_all((staged_group *)group, stream, collective);
    else
        post_in_rounds((staged_group *)group, stream, collective);
}

static void abort_job(pt_comm *comm)
{
    pt_comm *host = ((staged_comm *)comm)->host;
    host->api->abort(host);
}

pt_comm *pt_staged_comm(pt_arena *arena, pt_comm *host, pt_device *device, int64_t box_bytes)
{
    static const pt_comm_api api = {
        .split = split, .post = post, .exchange = post_exchange, .abort = abort_job};
    staged_comm *self = PT_NEW(arena, staged_comm, 1);
    *self = (staged_comm){{&api, host->rank, host->world_size}, arena, host, device, box_bytes};
    return &self->comm;
}
