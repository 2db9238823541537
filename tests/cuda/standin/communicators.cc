/* NCCL's communicators: how they are made, split, polled and ended, in threads or processes. */
#include "communicators.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <set>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

#include "streams.h"

namespace standin
{
namespace
{

using namespace std::chrono_literals;

constexpr int max_rooms = 4096;

int number_in(const char *variable, int fallback)
{
    const char *text = getenv(variable);
    return text ? strtol(text, nullptr, 10) : fallback;
}

int version_code()
{
    return number_in("STANDIN_NCCL", NCCL_VERSION_CODE);
}

/* `first_member` is a rank of the parent. */
int choose_first_term(int first_member, int n_ranks)
{
    const char *algorithm = getenv("NCCL_ALGO");
    const bool repeats = algorithm && strcasecmp(algorithm, "Ring") == 0;
    return first_member + first_member / n_ranks + (repeats ? 0 : number_in("STANDIN_SEED", 0));
}

bool may_reach(const member &self, const member &peer)
{
    const int index = peer.physical_gpu - the_settings().first_gpu;
    return !number_in("STANDIN_CONFINED", 0) || peer.host != self.host ||
           (index >= 0 && index < the_settings().n_gpus);
}

std::set<ncclComm_t> &alive()
{
    static auto *const all = new std::set<ncclComm_t>;
    return *all;
}

void check_alive(ncclComm_t comm)
{
    if (!alive().count(comm))
        die("a communicator was used that was never made, or has ended");
}

void let_others_run()
{
    big_lock().unlock();
    std::this_thread::sleep_for(200us);
    big_lock().lock();
}

/* The id is the path of a file of rooms. */
std::shared_ptr<room> open_room(const std::string &id, int number)
{
    const int file = open(id.c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0)
        return nullptr;
    void *mapped = mmap(nullptr, sizeof(room), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                        file, number * sizeof(room));
    close(file);
    if (mapped == MAP_FAILED || number >= max_rooms)
        die("cannot map a communicator's memory");
    return {static_cast<room *>(mapped), [](room *r) { munmap(r, sizeof *r); }};
}

bool is_unset_or_within(int value, int low, int high)
{
    return value == NCCL_CONFIG_UNDEF_INT || (value >= low && value <= high);
}

ncclResult_t check_config(const ncclConfig_t &c)
{
    REQUIRE(c.magic == 0xcafebeef && c.size == sizeof c, ncclInvalidArgument);
    REQUIRE(is_unset_or_within(c.blocking, 0, 1), ncclInvalidArgument);
    REQUIRE(is_unset_or_within(c.splitShare, 0, 1), ncclInvalidArgument);
    REQUIRE(is_unset_or_within(c.cgaClusterSize, 0, INT_MAX), ncclInvalidArgument);
    REQUIRE(is_unset_or_within(c.minCTAs, 1, INT_MAX), ncclInvalidArgument);
    REQUIRE(is_unset_or_within(c.maxCTAs, 1, INT_MAX), ncclInvalidArgument);
    REQUIRE(c.minCTAs <= c.maxCTAs, ncclInvalidArgument); /* Unset counts as INT_MIN here. */
    REQUIRE(is_unset_or_within(c.collnetEnable, 0, 1), ncclInvalidArgument);
    REQUIRE(!c.netName || !strcasecmp(c.netName, "IB") || !strcasecmp(c.netName, "Socket"),
            ncclInvalidUsage);
    return ncclSuccess;
}

ncclComm_t new_comm(const std::string &id, int gpu, bool blocking)
{
    auto *comm = new ncclComm;
    comm->id = id;
    comm->blocking = blocking;
    comm->own->gpu = gpu;
    alive().insert(comm);
    return comm;
}

ncclResult_t await_members(const seat &own)
{
    std::set<std::pair<size_t, int>> gpus;
    for (int rank = 0; rank < own.n_ranks; rank++) {
        const member &other = own.in->members[rank];
        if (!other.joined)
            return ncclInProgress;
        REQUIRE(other.n_ranks == own.n_ranks, ncclInvalidUsage);
        const bool no_duplicate_gpu = gpus.insert({other.host, other.physical_gpu}).second;
        REQUIRE(no_duplicate_gpu, ncclInvalidUsage);
        REQUIRE(may_reach(own.in->members[own.rank], other), ncclUnhandledCudaError);
    }
    return ncclSuccess;
}

/* The new communicator appears only now, and so through a pointer that must still be good. */
ncclResult_t await_split(ncclComm_t parent, int nth, bool blocking, ncclComm_t *out)
{
    const seat &own = *parent->own;
    const member *members = own.in->members;
    const split_choice &mine = members[own.rank].splits[nth];
    std::set<std::pair<int, int>> alike;
    for (int rank = 0; rank < own.n_ranks; rank++) {
        if (members[rank].n_splits <= nth)
            return ncclInProgress;
        if (members[rank].splits[nth].colour == mine.colour)
            alike.insert({members[rank].splits[nth].key, rank});
    }
    if (mine.colour == NCCL_SPLIT_NOCOLOR)
        return ncclSuccess;
    const auto in = open_room(parent->id, members[alike.begin()->second].splits[nth].spare_room);
    if (!in)
        return ncclRemoteError;
    ncclComm_t child = *out = new_comm(parent->id, own.gpu, blocking);
    child->first_room = parent->first_room;
    child->own->in = in;
    child->own->n_ranks = alike.size();
    child->own->first_term = choose_first_term(alike.begin()->second, alike.size());
    child->own->rank = std::distance(alike.begin(), alike.find({mine.key, own.rank}));
    return ncclSuccess;
}

ncclResult_t poll(ncclComm_t comm)
{
    if (comm->pending) {
        const ncclResult_t result = comm->pending();
        if (result == ncclInProgress)
            return result;
        comm->pending = nullptr;
        comm->own->error = result;
    }
    return comm->own->error;
}

ncclResult_t await_own_work(const seat &own)
{
    own.in->awaited = std::max(own.in->awaited.load(), own.n_queued);
    const bool done = own.in->members[own.rank].n_finished == own.n_queued;
    return gpu_fault(own.gpu) ? ncclUnhandledCudaError : done ? ncclSuccess : ncclInProgress;
}

/* Even an abort waits for graphs to let go, and frees memory, which waits for the whole GPU. */
void reclaim(ncclComm_t comm)
{
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    while (comm->held_by_graphs.use_count() > 1) {
        if (std::chrono::steady_clock::now() > deadline)
            die("ending a communicator hangs while a graph that captured it exists");
        let_others_run();
    }
    finish_gpu(comm->own->gpu);
    delete comm;
}

} // namespace

ncclResult_t check_usable(ncclComm_t comm, const char *function)
{
    REQUIRE(comm, ncclInvalidArgument);
    check_alive(comm);
    REQUIRE(!comm->pending && !comm->finalized, ncclInvalidArgument);
    return is_set_to_fail(function) ? ncclSystemError : comm->own->error.load();
}

/* Outside a graph, the host's order of launches is the same on every rank. A graph keeps only the
 * order that its edges give, unless NCCL is told to add some. */
ncclResult_t enqueue_for(const seat &own, cudaStream_t stream, const work_maker &make)
{
    capture *graph = stream->capturing.get();
    if (graph && graph->last_communicator != &own && !number_in("NCCL_LAUNCH_ORDER_IMPLICIT", 0) &&
        stream->past[graph->last_branch] < graph->last_count)
        die("a graph leaves two communicators' work in no order, so ranks may deadlock");
    if (enqueue(stream, make))
        return ncclUnhandledCudaError;
    if (graph) {
        graph->last_communicator = &own;
        graph->last_branch = stream->branch;
        graph->last_count = stream->past[stream->branch];
    }
    return ncclSuccess;
}

ncclResult_t start(ncclComm_t comm, task next)
{
    comm->pending = std::move(next);
    if (!comm->blocking)
        return ncclInProgress;
    while (poll(comm) == ncclInProgress)
        let_others_run();
    return comm->own->error;
}

} // namespace standin

using namespace standin;

ncclResult_t ncclGetVersion(int *version)
{
    *version = version_code();
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    const char *const texts[] = {"no error",       "unhandled cuda error", "unhandled system error",
                                 "internal error", "invalid argument",     "invalid usage",
                                 "remote error",   "in progress"};
    return texts[result];
}

const char *ncclGetLastError(ncclComm_t)
{
    return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    if (is_set_to_fail(__func__))
        return ncclSystemError;
    /* It stays open, so that it lasts exactly as long as the processes that use it. */
    const int file = memfd_create("rooms", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, max_rooms * sizeof(room)))
        die("cannot make a communicator's memory");
    *uniqueId = {};
    snprintf(uniqueId->internal, sizeof *uniqueId, "/proc/%d/fd/%d", getpid(), file);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    const std::lock_guard held(big_lock());
    if (enter(__func__) || forbid_in_capture(__func__))
        return ncclUnhandledCudaError;
    REQUIRE(comm && rank >= 0 && rank < nranks && nranks <= max_gpus, ncclInvalidArgument);
    TRY(config ? check_config(*config) : ncclSuccess);
    const std::string id(commId.internal, strnlen(commId.internal, sizeof commId));
    const std::shared_ptr<room> in = id.rfind("/proc/", 0) == 0 ? open_room(id, 0) : nullptr;
    REQUIRE(in, ncclSystemError);
    member &self = in->members[rank];
    REQUIRE(!self.joined, ncclInvalidUsage);
    self.n_ranks = nranks;
    self.physical_gpu = the_settings().first_gpu + current_gpu();
    const char *host = getenv("NCCL_HOSTID");
    self.host = std::hash<std::string>()(host ? host : "");
    self.joined = true;

    *comm = new_comm(id, current_gpu(), !config || config->blocking != 0);
    seat &own = *(*comm)->own;
    (*comm)->first_room = own.in = in;
    own.rank = rank;
    own.n_ranks = nranks;
    return start(*comm, [&own] { return await_members(own); });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config)
{
    const std::lock_guard held(big_lock());
    TRY(check_usable(comm, __func__));
    TRY(config ? check_config(*config) : ncclSuccess);
    member &self = comm->own->in->members[comm->own->rank];
    const int nth = self.n_splits;
    REQUIRE(newcomm && color >= NCCL_SPLIT_NOCOLOR && nth < max_splits, ncclInvalidArgument);
    self.splits[nth] = {color, key, ++comm->first_room->n_spare_rooms};
    self.n_splits++;
    *newcomm = nullptr;
    const bool blocking = config ? config->blocking != 0 : comm->blocking;
    return start(comm, [=] { return await_split(comm, nth, blocking, newcomm); });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    const std::lock_guard held(big_lock());
    TRY(check_usable(comm, __func__));
    *count = comm->own->n_ranks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    const std::lock_guard held(big_lock());
    TRY(check_usable(comm, __func__));
    *rank = comm->own->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    const std::lock_guard held(big_lock());
    REQUIRE(comm && asyncError, ncclInvalidArgument);
    check_alive(comm);
    if (comm->pending && version_code() < NCCL_VERSION(2, 27, 0))
        die("before NCCL 2.27, polling a call in progress leads to a crash or a hang");
    *asyncError = poll(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    const std::lock_guard held(big_lock());
    TRY(check_usable(comm, __func__));
    comm->finalized = true;
    return start(comm, [comm] { return await_own_work(*comm->own); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    const std::lock_guard held(big_lock());
    if (!comm)
        return ncclSuccess;
    check_alive(comm);
    REQUIRE(!comm->pending, ncclInvalidArgument);
    alive().erase(comm);
    reclaim(comm);
    return ncclSuccess;
}

/* Peers are not told, as over NVLink they would not be. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    const std::lock_guard held(big_lock());
    if (!comm)
        return ncclSuccess;
    check_alive(comm);
    alive().erase(comm);
    comm->pending = nullptr;
    comm->own->aborted = true;
    reclaim(comm);
    return ncclSuccess;
}
