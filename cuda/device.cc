/* Opens and closes the CUDA device, and keeps what it owns: memory, streams, events, one error. */
#include "device.h"

#include <mutex>
#include <stdio.h>

#include "kernels/kernels.h"

extern "C" {
#include "base/text.h"
}

namespace pt
{

cuda_device &use(pt_device *device)
{
    auto &d = *static_cast<cuda_device *>(device);
    /* This call worked on opening. After a fault, the next checked call reports it. */
    cudaSetDevice(d.gpu);
    return d;
}

std::shared_mutex &gpu_lock(int gpu)
{
    /* The locks are static, because a GPU's context belongs to the whole process. */
    static std::shared_mutex locks[64];
    return locks[gpu % PT_LENGTH(locks)];
}

void fail(pt_device *device, pt_status status, const pt_error &err)
{
    auto &d = *static_cast<cuda_device *>(device);
    if (d.status == PT_OK) {
        d.status = status;
        d.failure = err;
    }
}

bool has_failed(pt_device *device)
{
    return static_cast<cuda_device *>(device)->status != PT_OK;
}

bool check(cuda_device &d, cudaError_t result, const char *doing)
{
    if (result == cudaSuccess)
        return true;
    /* Codes in the 700s are faults of running kernels, which any later call may be told of. */
    bool is_late = result / 100 == cudaErrorIllegalAddress / 100;
    pt_error err;
    pt_error_set(&err, "CUDA failed on GPU %d while %s: %s (error %d)%s", d.gpu, doing,
                 cudaGetErrorString(result), result,
                 is_late ? ". An earlier op may be the cause; CUDA_LAUNCH_BLOCKING=1 names it"
                         : "");
    fail(&d, result == cudaErrorMemoryAllocation ? PT_ERR_INPUT : PT_ERR_RUN, err);
    return false;
}

pt_status status_of(const cuda_device &d, pt_error *err)
{
    if (d.status != PT_OK)
        *err = d.failure;
    return d.status;
}

void watch(pt_device *device, watcher *watching)
{
    static_cast<cuda_device *>(device)->watchers.push_back(watching);
}

queue queue_of(pt_stream *stream)
{
    cuda_device &d = use(stream->device);
    auto &s = *static_cast<cuda_stream *>(stream);
    rejoin(s);
    return {.stream = s.handle, .n_multiprocessors = d.n_multiprocessors};
}

namespace
{

pt_status refuse_device_memory(const cuda_device &d, int64_t bytes, pt_error *err)
{
    size_t free_bytes = 0, total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    return pt_fail(err, PT_ERR_INPUT,
                   "too little memory on CUDA GPU %d: %s is needed, and %s of its %s is free. Use "
                   "a smaller microbatch or more GPUs, or end what else runs on it",
                   d.gpu, pt_text_bytes(bytes).text, pt_text_bytes(free_bytes).text,
                   pt_text_bytes(total_bytes).text);
}

pt_status alloc_device(cuda_device &d, int64_t bytes, void **out, pt_error *err)
{
    cudaError_t result = cudaMalloc(out, bytes);
    if (result == cudaErrorMemoryAllocation)
        return refuse_device_memory(d, bytes, err);
    if (check(d, result, "allocating memory")) {
        d.device_memory.push_back(*out);
        cuda_stream &main = d.streams.front();
        check(d, cudaMemsetAsync(*out, 0, bytes, main.handle), "clearing memory");
        finish(main); /* The host waits, since any stream may be the first to use the memory. */
    }
    return status_of(d, err);
}

pt_status alloc_staging(cuda_device &d, int64_t bytes, void **out, pt_error *err)
{
    cudaError_t result = cudaHostAlloc(out, bytes, cudaHostAllocDefault);
    if (result == cudaErrorMemoryAllocation)
        return pt_fail(err, PT_ERR_INPUT,
                       "too little host memory: CUDA could not pin %s. Give the job more memory",
                       pt_text_bytes(bytes).text);
    if (check(d, result, "pinning host memory")) {
        d.staging_memory.push_back(*out);
        memset(*out, 0, bytes);
    }
    return status_of(d, err);
}

pt_status alloc(pt_device *device, pt_memory_kind kind, int64_t bytes, void **out,
                pt_error *err) noexcept
{
    auto *from = kind == PT_DEVICE_MEMORY ? alloc_device : alloc_staging;
    return from(use(device), pt_max(bytes, 1), out, err);
}

pt_status make_event(pt_device *device, unsigned flags, pt_event **out, pt_error *err)
{
    cuda_device &d = use(device);
    cudaEvent_t handle = nullptr;
    if (check(d, cudaEventCreateWithFlags(&handle, flags), "making an event"))
        *out = &d.events.emplace_back(pt_event{handle});
    return status_of(d, err);
}

pt_status new_event(pt_device *device, pt_event **out, pt_error *err) noexcept
{
    return make_event(device, cudaEventDisableTiming, out, err);
}

pt_status new_timer(pt_device *device, pt_event **out, pt_error *err) noexcept
{
    return make_event(device, cudaEventDefault, out, err);
}

double seconds_between(pt_device *device, pt_event *earlier, pt_event *later) noexcept
{
    cuda_device &d = use(device);
    float milliseconds = NAN;
    check(d, cudaEventElapsedTime(&milliseconds, earlier->handle, later->handle), "reading timers");
    return milliseconds / 1e3;
}

pt_status new_stream(pt_device *device, pt_stream **out, pt_error *err) noexcept
{
    cuda_device &d = use(device);
    int least = 0, greatest = 0;
    check(d, cudaDeviceGetStreamPriorityRange(&least, &greatest), "making a stream");
    int priority = d.urgent_streams && !d.streams.empty() ? greatest : least;
    cudaStream_t handle = nullptr;
    if (!check(d, cudaStreamCreateWithPriority(&handle, cudaStreamNonBlocking, priority),
               "making a stream"))
        return status_of(d, err);

    cuda_stream &stream = d.streams.emplace_back();
    stream.device = device;
    stream.handle = handle;
    PT_TRY(new_event(device, &stream.mark, err));
    for (pt_event *&milestone : stream.milestones)
        PT_TRY(new_event(device, &milestone, err));
    void *partials = nullptr;
    PT_TRY(alloc_device(d, sum_squares_partials * sizeof(double), &partials, err));
    stream.partials = static_cast<double *>(partials);
    *out = &stream;
    return PT_OK;
}

/* Frees all that the device owns. Errors can no longer be reported. */
void release(cuda_device &d)
{
    for (pt_graph &graph : d.graphs)
        for (pt_graph::step &step : graph.steps)
            cudaGraphExecDestroy(step.work);
    for (watcher *watching : d.watchers)
        watching->release();

    std::unique_lock alone(gpu_lock(d.gpu));
    d.attending.reset();
    d.products.reset();
    for (pt_event &event : d.events)
        cudaEventDestroy(event.handle);
    for (cuda_stream &stream : d.streams)
        cudaStreamDestroy(stream.handle);
    for (void *memory : d.device_memory)
        cudaFree(memory);
    for (void *memory : d.staging_memory)
        cudaFreeHost(memory);
}

void close_device(pt_device *device) noexcept
{
    cuda_device &d = use(device);
    if (d.segment) {
        pt_graph *unfinished = nullptr;
        pt_error ignored;
        end_capture(device, &unfinished, &ignored);
    }
    /* Freeing would wait for a stuck stream for ever, so that is left to the process's end. */
    if (!drain(d))
        return;
    release(d);
    delete &d;
}

const pt_device_api api = {
    .close = close_device,
    .alloc = alloc,
    .new_stream = new_stream,
    .new_event = new_event,
    .new_timer = new_timer,
    .seconds_between = seconds_between,
    .prepare = prepare,
    .launch = launch_op,
    .record = record,
    .wait = wait,
    .reached = reached,
    .sync = sync,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .replay = replay,
};

pt_status set_up(cuda_device &d, const pt_cuda_options &options, pt_error *err)
{
    check(d, cudaSetDevice(d.gpu), "opening it");
    cudaDeviceProp gpu = {};
    check(d, cudaGetDeviceProperties(&gpu, d.gpu), "reading its properties");
    d.n_multiprocessors = gpu.multiProcessorCount;
    PT_TRY(status_of(d, err));
    PT_TRY(new_stream(&d, &d.main, err));
    void *memory = nullptr;
    PT_TRY(alloc_device(d, matmul::memory_bytes, &memory, err));

    std::unique_lock alone(gpu_lock(d.gpu));
    d.attending = std::make_unique<attention>(options, gpu);
    d.products = std::make_unique<matmul>(memory, options.quiet);
    return d.products->open(err);
}

} // namespace

pt_status open_device(pt_device **out, pt_cuda_options options, const pt_gpu &gpu, pt_error *err)
{
    auto *d = new cuda_device();
    d->api = &api;
    d->gpu = options.gpu;
    d->scalings = quantised_scalings(gpu.sm);
    d->urgent_streams = options.urgent_streams;
    snprintf(d->description, sizeof d->description, "cuda (%.64s, sm_%d, %s)", gpu.name, gpu.sm,
             pt_text_bytes(gpu.total_bytes).text);
    pt_status status = set_up(*d, options, err);
    if (status == PT_OK)
        *out = d;
    else
        close_device(d);
    return status;
}

} // namespace pt
