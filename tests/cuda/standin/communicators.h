/* A communicator, as communicators.cc, collectives.cc and messages.cc share it. */
#pragma once

#include <atomic>
#include <nccl.h>

#include "runtime.h"

namespace standin
{

constexpr int max_splits = 64;
constexpr size_t max_message_bytes = size_t{1} << 28, max_parcel_bytes = size_t{1} << 25;

enum class collective_kind { all_gather, reduce_scatter, all_reduce, point_to_point };

struct signature {
    collective_kind kind;
    ncclDataType_t type;
    size_t count;
    bool captured;
    ncclRedOp_t op;
};

struct split_choice {
    int colour, key, spare_room;
};

struct member {
    std::atomic<bool> joined;
    int n_ranks, physical_gpu;
    size_t host; /* A hash of NCCL_HOSTID. */
    std::atomic<int> n_splits;
    split_choice splits[max_splits];
    std::atomic<int64_t> n_posted, n_finished;
    signature posted;
};

/* The messages from one member to another. Each pair of fields has the receiver's first. */
struct channel {
    std::atomic<bool> connected[2];
    std::atomic<int64_t> n_reached[2];
    std::atomic<int64_t> n_sent;
    signature sent;
};

/* Where a communicator's members meet, in memory that processes share. Most is never touched. */
struct alignas(4096) room {
    std::atomic<int> n_spare_rooms; /* Only the first room keeps this count. */
    std::atomic<int64_t> awaited;   /* The latest collective that some member has reached. */
    member members[max_gpus];
    channel channels[max_gpus][max_gpus]; /* Indexed by sender, then receiver, as parcels are. */
    alignas(64) char messages[max_gpus][max_message_bytes];
    char parcels[max_gpus][max_gpus][max_parcel_bytes];
};

/* Queued work keeps this alive, after the communicator has gone. */
struct seat {
    std::shared_ptr<room> in;
    int rank = 0, n_ranks = 0, gpu = 0;
    int first_term = 0; /* Sums start here. Like the rings of NCCL, it differs between groups. */
    int64_t n_queued = 0;
    int64_t n_parcels_queued[max_gpus][2] = {}; /* Indexed by peer, then by receives and sends. */
    bool is_in_batch = false;
    std::atomic<bool> aborted = false;
    std::atomic<ncclResult_t> error = ncclSuccess;
};

/* Returns ncclInProgress until it is done. */
using task = std::function<ncclResult_t()>;

size_t piece_bytes(const signature &s);
bool is_grouping(); /* True between ncclGroupStart and ncclGroupEnd. */

ncclResult_t check_usable(ncclComm_t comm, const char *function);

/* Queues a collective or a batch of messages. */
ncclResult_t enqueue_for(const seat &own, cudaStream_t stream, const work_maker &make);

/* A blocking communicator finishes the task now, and any other when it is polled. */
ncclResult_t start(ncclComm_t comm, task next);

} // namespace standin

struct ncclComm {
    std::shared_ptr<standin::seat> own = std::make_shared<standin::seat>();
    std::shared_ptr<standin::room> first_room;
    std::string id;
    bool blocking = true, finalized = false;
    standin::task pending;
    std::shared_ptr<bool> held_by_graphs = std::make_shared<bool>();
};
