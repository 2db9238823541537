/* Captures and replays graphs.
 *
 * A host call blocks this thread, so it cannot be a node. The capture is cut there into segments:
 * every stream joins the main one, the call runs between two CUDA graphs, and a stream forks again
 * when it is next used. A capture without host calls, as under NCCL, is one CUDA graph. */
#include <assert.h>

#include "device.h"

namespace pt
{
namespace
{

void begin_segment(cuda_device &d)
{
    cuda_stream &main = d.streams.front();
    /* Other modes would forbid the other ranks' threads to allocate or to poll meanwhile. */
    check(d, cudaStreamBeginCapture(main.handle, cudaStreamCaptureModeThreadLocal),
          "beginning a capture");
    main.segment = d.segment = ++d.n_segments;
}

void end_segment(cuda_device &d, const pt_host_call_op &then)
{
    cudaGraph_t graph = nullptr;
    cudaError_t ended = cudaStreamEndCapture(d.streams.front().handle, &graph);
    if (!check(d, ended, "ending a capture"))
        return;
    cudaGraphExec_t work = nullptr;
    /* Without the flag, collectives would lose their stream's priority. */
    if (check(d,
              cudaGraphInstantiateWithFlags(&work, graph, cudaGraphInstantiateFlagUseNodePriority),
              "instantiating a graph"))
        d.graphs.back().steps.push_back({.work = work, .then = then});
    cudaGraphDestroy(graph);
}

} // namespace

void begin_capture(pt_device *device) noexcept
{
    cuda_device &d = use(device);
    assert(!d.segment);
    d.capture_hold = std::shared_lock(gpu_lock(d.gpu));
    d.graphs.emplace_back();
    begin_segment(d);
}

void rejoin(cuda_stream &stream)
{
    auto &d = *static_cast<cuda_device *>(stream.device);
    if (stream.segment && stream.segment != d.segment) {
        stream.segment = 0;
        follow(stream, d.streams.front());
    }
}

void capture_host_call(cuda_stream &stream, const pt_host_call_op &call)
{
    auto &d = *static_cast<cuda_device *>(stream.device);
    if (!stream.segment) {
        pt_error err;
        pt_error_set(&err, "a graph cannot be captured: a stream is used before it waits for the "
                           "main one");
        return fail(&d, PT_ERR_RUN, err);
    }
    for (cuda_stream &side : d.streams)
        if (&side != d.main && side.segment == d.segment)
            follow(d.streams.front(), side);
    end_segment(d, call);
    begin_segment(d);
}

pt_status end_capture(pt_device *device, pt_graph **out, pt_error *err) noexcept
{
    cuda_device &d = use(device);
    assert(d.segment);
    end_segment(d, {});
    d.segment = 0;
    for (cuda_stream &stream : d.streams)
        stream.segment = 0;
    d.capture_hold.unlock();
    *out = &d.graphs.back();
    return status_of(d, err);
}

void replay(pt_device *device, pt_graph *graph) noexcept
{
    cuda_device &d = use(device);
    assert(!d.segment);
    cuda_stream &main = d.streams.front();
    for (const pt_graph::step &step : graph->steps) {
        if (d.status != PT_OK)
            return;
        check(d, cudaGraphLaunch(step.work, main.handle), "launching a graph");
        if (step.then.function)
            call_host(main, step.then);
    }
}

} // namespace pt
