/* The stand-in orders streams unhelpfully, guards memory, and keeps to the rules of capture. */
#include <cmath>
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <thread>

#include "rules.h"
#include "standin/standin.h"

TestSuite(standin_streams, .init = cr_redirect_stderr, .timeout = 120);

static void clear(float *value, cudaStream_t stream)
{
    assert_success(cudaMemsetAsync(value, 0, sizeof *value, stream));
}

static cudaError_t copy(float *to, const float *from, cudaStream_t stream)
{
    return cudaMemcpyAsync(to, from, sizeof *to, cudaMemcpyDefault, stream);
}

static void order(cudaStream_t first, cudaStream_t then)
{
    cudaEvent_t event = new_event();
    assert_success(cudaEventRecord(event, first));
    assert_success(cudaStreamWaitEvent(then, event));
}

/* One stream clears a value, and the other copies it. Whether the copy is of the cleared value. */
static bool reader_sees_write(cudaStream_t main, cudaStream_t side, bool main_writes, bool waits)
{
    float *value = on_gpu(1), *seen = on_gpu(1);
    cudaStream_t writer = main_writes ? main : side, reader = main_writes ? side : main;
    clear(value, writer);
    if (waits)
        order(writer, reader);
    assert_success(copy(seen, value, reader));
    order(side, main);
    return value_at(seen, main) == 0;
}

Test(standin_streams, a_main_stream_that_does_not_wait_overtakes_a_side_stream)
{
    cudaStream_t main = new_stream(), side = new_stream();
    cr_expect(reader_sees_write(main, side, false, true));
    cr_expect(!reader_sees_write(main, side, false, false));
}

Test(standin_streams, a_side_stream_that_does_not_wait_overtakes_the_main_one_if_asked)
{
    setenv("STANDIN_ORDER", "side-first", 1);
    cudaStream_t main = new_stream(), side = new_stream();
    cr_expect(reader_sees_write(main, side, true, true));
    cr_expect(!reader_sees_write(main, side, true, false));
}

Test(standin_streams, pinned_memory_is_read_late_and_pageable_memory_at_once)
{
    cudaStream_t stream = new_stream();
    float pageable = 0, *target = on_gpu(1);
    for (float *source : {pinned(1), &pageable}) {
        *source = 1;
        assert_success(copy(target, source, stream));
        *source = 2;
        cr_expect_eq(value_at(target, stream), source == &pageable ? 1 : 2);
    }
}

Test(standin_streams, a_query_says_not_ready_at_first_and_then_makes_progress)
{
    cudaStream_t stream = new_stream();
    cudaEvent_t event = new_event();
    cr_expect_eq(cudaEventQuery(event), cudaSuccess);
    clear(on_gpu(1), stream);
    assert_success(cudaEventRecord(event, stream));
    cr_expect_eq(cudaEventQuery(event), cudaErrorNotReady);
    cr_expect_eq(cudaStreamQuery(stream), cudaErrorNotReady);
    cr_expect_eq(standin_count().waits, 0);
    while (cudaEventQuery(event) == cudaErrorNotReady)
        continue;
    cr_expect_eq(cudaStreamQuery(stream), cudaSuccess);
    cr_expect_eq(standin_count().waits, 1);
}

Test(standin_streams, memory_is_poisoned_bounded_and_of_one_gpu)
{
    setenv("STANDIN_GPUS", "2", 1);
    setenv("STANDIN_BYTES", "1000", 1);
    cudaStream_t stream = new_stream();
    float *value = on_gpu(200);
    void *more = nullptr;
    cr_expect(std::isnan(value_at(value, stream)));
    cr_expect_eq(cudaMalloc(&more, 201), cudaErrorMemoryAllocation);
    cr_expect_eq(cudaMemsetAsync(value, 0, 801, stream), cudaErrorInvalidValue);
    cr_expect_eq(cudaMemcpyAsync(pinned(1), value, 4, cudaMemcpyHostToDevice, stream),
                 cudaErrorInvalidValue);
    assert_success(cudaSetDevice(1));
    cr_expect_eq(cudaMemsetAsync(value, 0, 4, new_stream()), cudaErrorInvalidValue);
    cr_expect_eq(cudaMemsetAsync(on_gpu(1), 0, 4, stream), cudaErrorInvalidResourceHandle);
    cr_expect_eq(cudaEventRecord(new_event(), stream), cudaErrorInvalidResourceHandle);
}

Test(standin_streams, undefined_behaviour_is_fatal)
{
    expect_death("touched by the host", [] { *static_cast<volatile float *>(on_gpu(1)) = 0; });
    expect_death("after it was freed", [] {
        float *value = pinned(1);
        cudaFreeHost(value);
        *static_cast<volatile float *>(value) = 0;
    });
    expect_death("overlap", [] {
        float *values = on_gpu(3);
        cudaMemcpyAsync(values, values + 1, 8, cudaMemcpyDefault, new_stream());
    });
    expect_death("default streams", [] { copy(on_gpu(1), pinned(1), nullptr); });
    expect_death("a host function called cudaFree", [] {
        cudaLaunchHostFunc(
            new_stream(), [](void *) { cudaFree(nullptr); }, nullptr);
    });
    expect_death("destroyed", [] {
        cudaEvent_t event = new_event();
        cudaEventDestroy(event);
        cudaEventQuery(event);
    });
}

/* Returns what ending the capture does. */
static cudaError_t capture(cudaStream_t stream, const std::function<void()> &queue,
                           cudaGraphExec_t *out = nullptr,
                           cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal)
{
    cudaGraph_t graph = nullptr;
    assert_success(cudaStreamBeginCapture(stream, mode));
    queue();
    if (const cudaError_t failure = cudaStreamEndCapture(stream, &graph))
        return failure;
    if (out)
        assert_success(cudaGraphInstantiateWithFlags(out, graph, 0));
    return cudaGraphDestroy(graph);
}

Test(standin_streams, a_graph_keeps_its_own_waits_and_no_others)
{
    cudaStream_t main = new_stream(), side = new_stream();
    for (const bool waits : {true, false}) {
        float *value = on_gpu(1), *seen = on_gpu(1);
        const auto queue = [&] {
            order(main, side);
            clear(value, side);
            if (waits)
                order(side, main);
            assert_success(copy(seen, value, main));
            order(side, main);
        };
        cudaGraphExec_t graph = nullptr;
        assert_success(capture(main, queue, &graph));
        cr_expect(std::isnan(value_at(value, side)));
        assert_success(cudaGraphLaunch(graph, main));
        cr_expect_eq(value_at(seen, main) == 0, waits);
        cudaGraphExecDestroy(graph);
    }
}

Test(standin_streams, what_a_capture_forbids_spoils_it)
{
    cudaStream_t main = new_stream();
    cudaEvent_t before = new_event(), within = new_event();
    float *value = on_gpu(1), pageable = 0;
    void *more = nullptr;
    assert_success(cudaEventRecord(before, main));
    const std::function<cudaError_t()> mistakes[] = {
        [&] { return cudaMalloc(&more, 4); },
        [&] { return cudaFree(value); },
        [&] { return cudaStreamSynchronize(main); },
        [&] { return cudaDeviceSynchronize(); },
        [&] { return cudaEventQuery(before); },
        [&] { return cudaEventRecord(within, main), cudaEventQuery(within); },
        [&] { return cudaStreamWaitEvent(main, before); },
        [&] { return cudaStreamWaitEvent(main, within); },
        [&] { return copy(value, &pageable, main); },
    };
    for (const auto &mistake : mistakes)
        cr_expect_eq(capture(main, [&] { cr_expect_neq(mistake(), cudaSuccess); }),
                     cudaErrorStreamCaptureInvalidated, "mistake %td", &mistake - mistakes);
    cr_expect_eq(cudaStreamWaitEvent(main, within), cudaErrorInvalidValue);
}

Test(standin_streams, a_fork_must_rejoin)
{
    cudaStream_t main = new_stream(), side = new_stream();
    float *value = on_gpu(1);
    const auto work_after_joining = [&] {
        order(main, side);
        order(side, main);
        clear(value, side);
    };
    cr_expect_eq(capture(main, work_after_joining), cudaErrorStreamCaptureUnjoined);
}

Test(standin_streams, other_threads_spoil_a_global_capture_or_one_whose_gpu_they_wait_for)
{
    cudaStream_t main = new_stream();
    const auto allocate = [] { std::thread([] { cudaFree(nullptr); }).join(); };
    const auto wait = [] { std::thread(cudaDeviceSynchronize).join(); };
    cr_expect_eq(capture(main, allocate), cudaSuccess);
    cr_expect_eq(capture(main, allocate, nullptr, cudaStreamCaptureModeGlobal),
                 cudaErrorStreamCaptureInvalidated);
    cr_expect_eq(capture(main, wait), cudaErrorStreamCaptureInvalidated);
}
