/* The stand-in runs kernels as a GPU may, and catches what a GPU would not forgive. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>

#include "kernels/launch.cuh"
#include "rules.h"

TestSuite(standin_kernels, .init = cr_redirect_stderr);

template <typename Kernel, typename... Arguments>
static cudaError_t run(Kernel kernel, dim3 grid, dim3 block, size_t bytes, Arguments... arguments)
{
    const cudaStream_t stream = new_stream();
    const cudaError_t status = pt::launch({stream, 1}, kernel, grid, block, bytes, arguments...);
    return status ? status : cudaStreamSynchronize(stream);
}

template <int Threads> static __global__ void __launch_bounds__(Threads, 1) idle()
{
}

static __global__ void sum_thread_numbers(float *out, bool with_barrier)
{
    __shared__ float of_warp[4];
    float sum = threadIdx.x;
    for (int flip = 16; flip > 0; flip /= 2)
        sum += __shfl_xor_sync(~0U, sum, flip);
    of_warp[threadIdx.x / 32] = sum;
    if (with_barrier)
        __syncthreads();
    if (threadIdx.x == 32)
        out[blockIdx.x] = of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

Test(standin_kernels, a_missing_barrier_reads_poison_in_every_block)
{
    float *out = pinned(5);
    for (const bool with_barrier : {true, false}) {
        assert_success(run(sum_thread_numbers, 5, 128, 0, out, with_barrier));
        for (int block = 0; block < 5; block++)
            cr_expect(with_barrier ? out[block] == 127 * 64 : std::isnan(out[block]));
    }
}

static __global__ void trade_lanes(float *out)
{
    const int lane = threadIdx.x;
    const float results[] = {
        float(__shfl_sync(~0U, lane, 3, 8)), float(__shfl_down_sync(~0U, lane, 7, 16)),
        float(__shfl_up_sync(~0U, lane, 2)), float(__ballot_sync(~0U, lane < 3)),
        float(__syncthreads_count(lane % 2))};
    if (lane == 10)
        memcpy(out, results, sizeof results);
}

Test(standin_kernels, shuffles_and_votes_follow_the_manual)
{
    float *out = pinned(5);
    const float want[] = {11, 10, 8, 7, 16};
    assert_success(run(trade_lanes, 1, 32, 0, out));
    cr_expect_arr_eq(out, want, sizeof want);
}

static __global__ void note_order(float *out)
{
    out[1 + int(out[0]++)] = blockIdx.x;
}

Test(standin_kernels, blocks_run_out_of_order)
{
    float *out = pinned(5);
    out[0] = 0;
    assert_success(run(note_order, 4, 1, 0, out));
    cr_expect_eq(out[1] + out[2] + out[3] + out[4], 6);
    cr_expect(out[1] > out[2] || out[2] > out[3]);
}

Test(standin_kernels, launch_limits_hold)
{
    const auto any = idle<1024>;
    cr_expect_eq(run(any, 0, 1, 0), cudaErrorInvalidConfiguration);
    cr_expect_eq(run(any, dim3(1, 65536), 1, 0), cudaErrorInvalidConfiguration);
    cr_expect_eq(run(any, 1, dim3(32, 33), 0), cudaErrorInvalidConfiguration);
    cr_expect_eq(run(idle<64>, 1, 64, 0), cudaSuccess);
    cr_expect_eq(run(idle<64>, 1, 65, 0), cudaErrorInvalidValue);
    cr_expect_eq(run(any, 1, 1, 49 << 10), cudaErrorInvalidValue);
    const void *address = reinterpret_cast<const void *>(any);
    const auto most = cudaFuncAttributeMaxDynamicSharedMemorySize;
    cr_expect_eq(cudaFuncSetAttribute(address, most, 228 << 10), cudaErrorInvalidValue);
    cr_expect_eq(cudaFuncSetAttribute(address, most, 227 << 10), cudaSuccess);
    cr_expect_eq(run(any, 1, 1, 227 << 10), cudaSuccess);
}

Test(standin_kernels, a_fault_stays_with_the_gpu)
{
    setenv("STANDIN_FAIL", "kernel:2", 1);
    cr_expect_eq(run(idle<64>, 1, 1, 0), cudaSuccess);
    cr_expect_eq(run(idle<64>, 1, 1, 0), cudaErrorIllegalAddress);
    cr_expect_eq(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

static __global__ void leave_before_barrier()
{
    if (threadIdx.x < 40)
        __syncthreads();
}

static __global__ void leave_warp_waiting()
{
    if (threadIdx.x % 2)
        __syncwarp();
    __syncthreads();
}

static __global__ void copy_four(float *to, const float *from)
{
    *reinterpret_cast<float4 *>(to) = *reinterpret_cast<const float4 *>(from);
}

namespace pt
{
extern __shared__ float dynamic_shared[];
}

static __global__ void fill_shared()
{
    pt::dynamic_shared[threadIdx.x] = 0;
}

Test(standin_kernels, undefined_behaviour_is_fatal)
{
    expect_death("diverge", [] { run(leave_before_barrier, 1, 64, 0); });
    expect_death("never come", [] { run(leave_warp_waiting, 1, 32, 0); });
    expect_death("misaligned", [] { run(copy_four, 1, 1, 0, on_gpu(8), on_gpu(8) + 2); });
    expect_death("misaligned", [] { run(copy_four, 1, 1, 0, on_gpu(8) + 2, on_gpu(8)); });
    expect_death("out of bounds", [] { run(copy_four, 1, 1, 0, on_gpu(64) + 64, on_gpu(8)); });
    expect_death("past its 64 bytes", [] { run(fill_shared, 1, 17, 64); });
}
