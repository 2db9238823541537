/* NCCL's sends and receives. Those of a batch progress together, and nothing is buffered: a send
 * ends only once its receive has been reached. */
#include <algorithm>
#include <cstring>
#include <utility>

#include "communicators.h"
#include "streams.h"

namespace standin
{
namespace
{

struct parcel {
    bool sends;
    int peer;
    signature what;
    char *data;
    int64_t nth = 0; /* The message's number on its channel. */
    bool ended = false;
};

struct batch {
    int depth = 0;
    ncclComm_t comm = nullptr;
    cudaStream_t stream = nullptr;
    std::vector<parcel> parcels;
};

thread_local batch gathered;

channel &channel_of(const seat &own, const parcel &p)
{
    return p.sends ? own.in->channels[own.rank][p.peer] : own.in->channels[p.peer][own.rank];
}

bool peer_has_reached(const seat &own, const parcel &p)
{
    return channel_of(own, p).n_reached[!p.sends] >= p.nth;
}

bool may_move(const seat &own, const parcel &p)
{
    return !p.ended && (p.sends ? peer_has_reached(own, p) : channel_of(own, p).n_sent >= p.nth);
}

void reach(const seat &own, const parcel &p)
{
    if (!p.sends)
        memset(p.data, 0xff, piece_bytes(p.what));
    if (channel_of(own, p).n_reached[p.sends].exchange(p.nth) != p.nth - 1)
        die("batches that run in another order than they were posted are not modelled");
}

void move(const seat &own, parcel &p)
{
    channel &c = channel_of(own, p);
    p.ended = true;
    if (p.sends) {
        memcpy(own.in->parcels[own.rank][p.peer], p.data, piece_bytes(p.what));
        c.sent = p.what;
        c.n_sent = p.nth;
        return;
    }
    if (c.sent.type != p.what.type || c.sent.count != p.what.count ||
        c.sent.captured != p.what.captured)
        die("rank %d's send and rank %d's receive do not match", p.peer, own.rank);
    memcpy(p.data, own.in->parcels[p.peer][own.rank], piece_bytes(p.what));
}

/* One item reaches them all, and each further one moves whichever can be moved. A communicator that
 * has failed leaves its stream hanging until it is aborted. */
std::vector<work> work_of(const std::shared_ptr<seat> &own, const std::vector<parcel> &posted)
{
    const auto all = std::make_shared<std::vector<parcel>>(posted);
    for (parcel &p : *all)
        p.nth = ++own->n_parcels_queued[p.peer][p.sends];
    const auto first = [=](bool (*holds)(const seat &, const parcel &)) {
        const auto found =
            std::find_if(all->begin(), all->end(), [&](const parcel &p) { return holds(*own, p); });
        return found == all->end() ? nullptr : &*found;
    };
    const auto begin = [=] {
        if (is_set_to_fail("collective"))
            own->error = ncclRemoteError;
        if (own->aborted || own->error)
            return;
        if (std::exchange(own->is_in_batch, true))
            die("two batches of one communicator at once are not modelled");
        for (const parcel &p : *all)
            reach(*own, p);
    };
    const auto step = [=] {
        if (!own->aborted)
            move(*own, *first(may_move));
        own->is_in_batch = first([](const seat &, const parcel &p) { return !p.ended; });
    };
    const auto may_step = [=] { return own->aborted || (!own->error && first(may_move)); };
    const auto awaited = [=] { return first(peer_has_reached) != nullptr; };
    std::vector<work> items(1 + all->size(), {step, may_step, awaited});
    items.front() = {begin, {}, awaited};
    return items;
}

/* As in NCCL, the first message on a channel connects it, which takes both hosts; and nothing of
 * the batch is queued until all its channels are connected. */
ncclResult_t launch(const batch &b)
{
    if (b.parcels.empty())
        return ncclSuccess;
    const std::shared_ptr<seat> own = b.comm->own;
    for (const parcel &p : b.parcels)
        if (!channel_of(*own, p).connected[p.sends].exchange(true) && p.what.captured &&
            p.peer != own->rank)
            die("ranks %d and %d would connect during a capture", own->rank, p.peer);
    counts().collectives++;
    const work_maker make = [own, parcels = b.parcels, hold = b.comm->held_by_graphs] {
        return work_of(own, parcels);
    };
    return start(b.comm, [=] {
        for (const parcel &p : b.parcels)
            if (!channel_of(*own, p).connected[!p.sends])
                return ncclInProgress;
        return enqueue_for(*own, b.stream, make);
    });
}

void check_fits(const batch &b, const seat &own, const parcel &p)
{
    const size_t bytes = piece_bytes(p.what);
    if (bytes == 0 || bytes > max_parcel_bytes)
        die("messages of %zu bytes are not modelled", bytes);
    if (!is_on_gpu(p.data, bytes, own.gpu))
        die("a message's buffer is not within memory of its communicator's GPU");
    for (const parcel &other : b.parcels) {
        if (other.peer == p.peer && other.sends == p.sends)
            die("two messages on one channel in one batch are not modelled");
        if (!(p.sends && other.sends) && p.data < other.data + piece_bytes(other.what) &&
            other.data < p.data + bytes)
            die("a receive's buffer overlaps another of its batch");
    }
}

ncclResult_t post(const char *function, ncclComm_t comm, cudaStream_t stream, bool sends, int peer,
                  ncclDataType_t type, size_t count, const void *data)
{
    const std::lock_guard held(big_lock());
    TRY(check_usable(comm, function));
    if (check_stream(stream))
        return ncclUnhandledCudaError;
    REQUIRE(peer >= 0 && peer < comm->own->n_ranks, ncclInvalidArgument);
    if (comm->own->gpu != current_gpu() ||
        (gathered.comm && (gathered.comm != comm || gathered.stream != stream)))
        die("only batches of one communicator and stream, posted from its GPU, are modelled");
    const signature what = {collective_kind::point_to_point, type, count,
                            stream->capturing != nullptr};
    const parcel p = {sends, peer, what, static_cast<char *>(const_cast<void *>(data))};
    check_fits(gathered, *comm->own, p);
    gathered.comm = comm;
    gathered.stream = stream;
    gathered.parcels.push_back(p);
    return is_grouping() ? ncclSuccess : launch(std::exchange(gathered, {}));
}

} // namespace

bool is_grouping()
{
    return gathered.depth > 0;
}

} // namespace standin

using namespace standin;

ncclResult_t ncclGroupStart()
{
    gathered.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd()
{
    const std::lock_guard held(big_lock());
    REQUIRE(is_grouping(), ncclInvalidUsage);
    return --gathered.depth > 0 ? ncclSuccess : launch(std::exchange(gathered, {}));
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return post(__func__, comm, stream, true, peer, datatype, count, sendbuff);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return post(__func__, comm, stream, false, peer, datatype, count, recvbuff);
}
