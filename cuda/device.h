/* The CUDA device's own state, and the functions of pt_device_api, which several files share. */
#pragma once

#include <deque>
#include <memory>
#include <shared_mutex>
#include <vector>

#include "attention.h"
#include "context.h"
#include "matmul.h"

/* A capture is made of segments, numbered from 1 over the life of the device; 0 is no capture. */
struct pt_event {
    cudaEvent_t handle = nullptr;
    bool recorded = false;
    int64_t segment = 0; /* The segment in which the event was last recorded. */
};

/* CUDA graphs, with the host calls that separate them. */
struct pt_graph {
    struct step {
        cudaGraphExec_t work;
        pt_host_call_op then; /* The host call that follows; its function may be null. */
    };
    std::vector<step> steps;
};

namespace pt
{

struct cuda_stream : pt_stream {
    cudaStream_t handle = nullptr;
    double *partials = nullptr;
    pt_event *mark = nullptr; /* The event for waits that the device makes on its own account. */
    /* The last segment that the stream entered, if it is part of the present capture. */
    int64_t segment = 0;

    int64_t n_ops = 0;
    pt_event *milestones[4] = {};
};

/* The containers are deques, because their elements are handed out by address. */
struct cuda_device : pt_device {
    int gpu = 0, n_multiprocessors = 0;
    bool urgent_streams = false;
    std::deque<cuda_stream> streams; /* The main stream is the first. */
    std::deque<pt_event> events;
    std::deque<pt_graph> graphs; /* The last is the one being captured. */
    std::vector<void *> device_memory, staging_memory;
    std::unique_ptr<matmul> products;
    std::unique_ptr<attention> attending;

    int64_t segment = 0, n_segments = 0;
    std::shared_lock<std::shared_mutex> capture_hold;

    std::vector<watcher *> watchers;
    bool watcher_failed = false;
    pt_status status = PT_OK;
    pt_error failure = {};
};

/* device.cc */

pt_status open_device(pt_device **out, pt_cuda_options options, const pt_gpu &gpu, pt_error *err);

/* Makes the device current on this thread, which may have been driving another. */
cuda_device &use(pt_device *device);

/* Keeps a failure as the device's error. Returns whether there was none. */
bool check(cuda_device &d, cudaError_t result, const char *doing);
pt_status status_of(const cuda_device &d, pt_error *err);

/* Freeing memory or a library's handle waits for the whole GPU, which breaks a capture that another
 * thread is making on it. Captures share this lock, and code that frees takes it alone. */
std::shared_mutex &gpu_lock(int gpu);

/* device_waits.cc */

void record(pt_stream *stream, pt_event *event) noexcept;
void wait(pt_stream *stream, pt_event *event) noexcept;
bool reached(pt_device *device, pt_event *event) noexcept;
pt_status sync(pt_device *device, pt_event *event, pt_error *err) noexcept;

/* Makes `stream` wait for what `other` has queued. */
void follow(cuda_stream &stream, cuda_stream &other);

/* The host waits for what the stream has queued, or until the device has failed. */
void finish(cuda_stream &stream);

/* Waits for every stream, even after a failure. Returns false if one seems stuck for good. */
bool drain(cuda_device &d);

/* Precedes each op, and keeps the host from running too far ahead of the stream. */
void pace(cuda_stream &stream);

/* device_ops.cc */

pt_status prepare(pt_device *device, const pt_op *op, pt_error *err) noexcept;
void launch_op(pt_stream *stream, const pt_op *op) noexcept;

/* Calls the function on this thread, once the stream has come to it. */
void call_host(cuda_stream &stream, const pt_host_call_op &call);

/* graph.cc */

void begin_capture(pt_device *device) noexcept;
pt_status end_capture(pt_device *device, pt_graph **out, pt_error *err) noexcept;
void replay(pt_device *device, pt_graph *graph) noexcept;

/* Brings a stream that is part of the capture into its present segment. */
void rejoin(cuda_stream &stream);
void capture_host_call(cuda_stream &stream, const pt_host_call_op &call);

} // namespace pt
