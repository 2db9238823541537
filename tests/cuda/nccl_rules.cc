/* The stand-in for NCCL. One thread plays every rank, which non-blocking communicators allow. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <nccl.h>
#include <vector>

#include "rules.h"

static void set_up()
{
    cr_redirect_stderr();
    setenv("STANDIN_GPUS", "3", 1);
}

TestSuite(standin_nccl, .init = set_up, .timeout = 120);

namespace
{

ncclResult_t state_of(ncclComm_t comm)
{
    ncclResult_t state = ncclInternalError;
    ncclCommGetAsyncError(comm, &state);
    return state;
}

ncclConfig_t non_blocking()
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return config;
}

struct rank {
    int gpu;
    ncclComm_t comm;
    cudaStream_t stream;
    float *values; /* 10, 20, 30 and 40, each plus the rank. */

    /* The first two values into the one at `slot`. */
    ncclResult_t scatter(int slot) const
    {
        cudaSetDevice(gpu);
        ncclReduceScatter(values, values + slot, 1, ncclFloat32, ncclSum, comm, stream);
        return state_of(comm);
    }

    ncclResult_t sum(size_t count) const
    {
        cudaSetDevice(gpu);
        return ncclAllReduce(values, values, count, ncclFloat32, ncclSum, comm, stream);
    }

    struct message {
        bool sends;
        int peer, first;
        size_t count = 1;
    };

    ncclResult_t exchange(const std::vector<message> &messages) const
    {
        cudaSetDevice(gpu);
        ncclGroupStart();
        for (const message &m : messages)
            assert_success(
                m.sends ? ncclSend(values + m.first, m.count, ncclFloat32, m.peer, comm, stream)
                        : ncclRecv(values + m.first, m.count, ncclFloat32, m.peer, comm, stream));
        ncclGroupEnd();
        return settle();
    }

    ncclResult_t settle() const
    {
        cudaSetDevice(gpu);
        return state_of(comm);
    }

    float value(int index) const
    {
        cudaSetDevice(gpu);
        return value_at(values + index, stream);
    }
};

std::vector<rank> join(const std::vector<int> &gpus)
{
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    ncclConfig_t config = non_blocking();
    std::vector<rank> ranks;
    for (const int gpu : gpus) {
        cudaSetDevice(gpu);
        const float r = ranks.size(), values[] = {10 + r, 20 + r, 30 + r, 40 + r};
        rank &self = ranks.emplace_back(rank{gpu, nullptr, new_stream(), on_gpu(4)});
        cudaMemcpyAsync(self.values, values, sizeof values, cudaMemcpyDefault, self.stream);
        ncclCommInitRankConfig(&self.comm, gpus.size(), id, r, &config);
    }
    for (const rank &self : ranks)
        state_of(self.comm);
    return ranks;
}

constexpr bool to = true, from = false;

/* Each rank's last value goes to the next rank's third. */
std::vector<rank> join_ring(const std::vector<int> &gpus)
{
    auto ranks = join(gpus);
    const int size = ranks.size();
    for (int r = 0; r < size; r++)
        ranks[r].exchange({{to, (r + 1) % size, 3}, {from, (r + size - 1) % size, 2}});
    for (const rank &self : ranks)
        assert_success(self.settle());
    for (int r = 0; r < size; r++)
        cr_expect_eq(ranks[r].value(2), 40 + (r + size - 1) % size);
    return ranks;
}

bool stays_busy(cudaStream_t stream)
{
    for (int i = 0; i < 3; i++)
        if (cudaStreamQuery(stream) != cudaErrorNotReady)
            return false;
    return true;
}

} // namespace

Test(standin_nccl, a_collective_ends_only_once_all_have_reached_it)
{
    const auto ranks = join({0, 1});
    assert_success(ranks[0].scatter(0));
    cr_expect(stays_busy(ranks[0].stream));
    assert_success(ranks[1].scatter(1));
    cr_expect_eq(ranks[0].value(0), 21);
    cr_expect_eq(ranks[1].value(1), 41);
}

Test(standin_nccl, a_call_in_progress_has_queued_nothing_and_bars_the_next)
{
    const rank alone = join({0})[0];
    cr_expect_eq(alone.value(0), 10);
    cr_expect_eq(alone.sum(1), ncclInProgress);
    cr_expect(!stays_busy(alone.stream));
    cr_expect_eq(alone.sum(1), ncclInvalidArgument);
    assert_success(state_of(alone.comm));
    cr_expect_eq(cudaStreamQuery(alone.stream), cudaErrorNotReady);
}

Test(standin_nccl, two_ranks_on_one_gpu_and_bad_configurations_are_refused)
{
    for (const rank &self : join({1, 1}))
        cr_expect_eq(state_of(self.comm), ncclInvalidUsage);
    ncclConfig_t configs[] = {{}, non_blocking(), non_blocking()};
    configs[1].maxCTAs = 0;
    configs[2].minCTAs = 4;
    configs[2].maxCTAs = 2;
    ncclComm_t comm = nullptr;
    for (ncclConfig_t &config : configs)
        cr_expect_eq(ncclCommInitRankConfig(&comm, 1, {}, 0, &config), ncclInvalidArgument);
}

Test(standin_nccl, a_split_appears_late_and_is_ordered_by_key)
{
    const auto ranks = join({0, 1, 2});
    ncclComm_t parts[3];
    for (int r = 0; r < 3; r++) {
        const int colour = r == 1 ? NCCL_SPLIT_NOCOLOR : 7;
        cr_expect_eq(ncclCommSplit(ranks[r].comm, colour, -r, &parts[r], nullptr), ncclInProgress);
        cr_expect_null(parts[r]);
        cr_expect_eq(state_of(ranks[0].comm), r < 2 ? ncclInProgress : ncclSuccess);
    }
    int size = 0, place = 0;
    assert_success(ncclCommCount(parts[0], &size));
    assert_success(ncclCommUserRank(parts[0], &place));
    cr_expect(size == 2 && place == 1 && state_of(ranks[1].comm) == ncclSuccess && !parts[1]);
}

Test(standin_nccl, a_failed_collective_hangs_each_rank_until_its_own_abort)
{
    setenv("STANDIN_FAIL", "collective:1", 1);
    const auto ranks = join({0, 1});
    assert_success(ranks[0].scatter(0));
    while (state_of(ranks[0].comm) == ncclSuccess)
        cudaStreamQuery(ranks[0].stream);
    cr_expect_eq(state_of(ranks[0].comm), ncclRemoteError);
    assert_success(ranks[1].scatter(1));
    for (const rank &self : ranks) {
        cr_expect(stays_busy(self.stream));
        assert_success(ncclCommAbort(self.comm));
        cr_expect(!stays_busy(self.stream));
    }
}

Test(standin_nccl, a_send_waits_for_its_receive_but_not_for_the_rest_of_its_batch)
{
    const auto ranks = join_ring({0, 1, 2});
    assert_success(ranks[2].exchange({{to, 0, 1}}));
    cr_expect(stays_busy(ranks[2].stream));
    assert_success(ranks[0].exchange({{to, 1, 0}, {from, 2, 1}}));
    cr_expect_eq(ranks[2].value(1), 22);
    cr_expect(stays_busy(ranks[0].stream));
    assert_success(ranks[1].exchange({{from, 0, 0}}));
    cr_expect_eq(ranks[1].value(0), 10);
    cr_expect_eq(ranks[0].value(1), 22);
}

Test(standin_nccl, a_first_batch_is_not_queued_until_all_its_peers_have_come)
{
    const auto ranks = join({0, 1, 2});
    cr_expect_eq(ranks[0].exchange({{to, 1, 0}, {from, 2, 1}}), ncclInProgress);
    assert_success(ranks[1].exchange({{from, 0, 0}}));
    cr_expect_eq(ranks[0].settle(), ncclInProgress);
    cr_expect(stays_busy(ranks[1].stream));
    assert_success(ranks[2].exchange({{to, 0, 1}}));
    assert_success(ranks[0].settle());
    cr_expect_eq(ranks[1].value(0), 10);
}

Test(standin_nccl, undefined_messages_are_fatal)
{
    expect_death("overlaps", [] { join({0, 1})[0].exchange({{to, 1, 0, 2}, {from, 1, 1}}); });
    expect_death("not within", [] { join({0, 1})[0].exchange({{to, 1, 3, 2}}); });
    expect_death("do not match", [] {
        const auto ranks = join_ring({0, 1});
        ranks[0].exchange({{to, 1, 0, 2}});
        ranks[1].exchange({{from, 0, 0}});
        ranks[1].value(0);
    });
    expect_death("connect during a capture", [] {
        const rank last = join({0, 1})[1];
        cudaStreamBeginCapture(last.stream, cudaStreamCaptureModeThreadLocal);
        last.exchange({{to, 0, 0}});
    });
}

Test(standin_nccl, undefined_behaviour_is_fatal)
{
    expect_death("own slot", [] { join({0, 1})[0].scatter(1); });
    expect_death("not within", [] { join({0})[0].sum(5); });
    expect_death("do not match", [] {
        for (const rank &self : join({0, 1})) {
            self.sum(1 + self.gpu);
            state_of(self.comm);
        }
    });
    expect_death("before NCCL 2.27", [] {
        setenv("STANDIN_NCCL", "22501", 1);
        join({0});
    });
    expect_death("has ended", [] {
        ncclComm_t comm = join({0})[0].comm;
        ncclCommDestroy(comm);
        state_of(comm);
    });
}
