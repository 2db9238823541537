/* Stream capture, and the graphs that it makes. */
#include <algorithm>
#include <set>
#include <utility>

#include "streams.h"

struct CUgraph_st {
    int gpu;
    size_t n_branches;
    std::vector<standin::step> steps;
};

struct CUgraphExec_st : CUgraph_st {
};

namespace standin
{
namespace
{

std::set<capture *> &under_way()
{
    static auto *const all = new std::set<capture *>;
    return *all;
}

bool forbids_this_thread(const capture &c)
{
    return c.mode == cudaStreamCaptureModeGlobal ||
           (c.mode == cudaStreamCaptureModeThreadLocal && c.thread == std::this_thread::get_id());
}

void join(cudaStream_t stream, const std::shared_ptr<capture> &c)
{
    stream->capturing = c;
    stream->branch = c->branches.size();
    stream->past = {{0, 0}}; /* A branch starts no sooner than the graph. */
    c->branches.push_back(stream);
}

cudaError_t add_step(cudaStream_t stream, const work_maker &make, const history &after)
{
    if (stream->capturing->spoilt)
        return reject(cudaErrorStreamCaptureInvalidated);
    stream->capturing->steps.push_back({stream->branch, make, after});
    if (make)
        stream->past[stream->branch]++;
    return cudaSuccess;
}

bool has_rejoined(const capture &c)
{
    return std::all_of(c.branches.begin(), c.branches.end(), [&](cudaStream_t s) {
        return c.branches[0]->past[s->branch] == s->past[s->branch];
    });
}

void replay(const CUgraph_st &graph, const std::shared_ptr<lane> &origin)
{
    /* For each branch, its start and then the end of each piece of its work. */
    std::vector<std::vector<mark>> ends = {{end_of(origin)}};
    while (ends.size() < graph.n_branches)
        ends.push_back({end_of(new_lane(graph.gpu, false))});
    for (const step &s : graph.steps) {
        const std::shared_ptr<lane> to = ends[s.branch][0].of;
        for (const auto &[branch, count] : s.after)
            push(to, {{}, ends[branch][count]});
        if (!s.make)
            continue;
        for (work &next : s.make())
            push(to, {std::move(next), {}});
        ends[s.branch].push_back(end_of(to));
    }
}

} // namespace

cudaError_t spoil(capture &c, const char *mistake, cudaError_t code)
{
    complain("during capture: %s", mistake);
    c.spoilt = true;
    return reject(code);
}

cudaError_t forbid_in_capture(const char *function)
{
    for (capture *c : under_way())
        if (forbids_this_thread(*c))
            return spoil(*c, function, cudaErrorStreamCaptureUnsupported);
    return cudaSuccess;
}

cudaError_t forbid_captures_on(int gpu)
{
    for (capture *c : under_way())
        if (c->branches[0]->queue->gpu == gpu)
            return spoil(*c, "a thread waited for the whole GPU",
                         cudaErrorStreamCaptureUnsupported);
    return cudaSuccess;
}

cudaError_t capture_work(cudaStream_t stream, const work_maker &make)
{
    return add_step(stream, make, {});
}

cudaError_t capture_wait(cudaStream_t stream, cudaEvent_t event)
{
    if (!event->point.of)
        return cudaSuccess;
    if (stream->capturing && (!event->captured || event->captured->ended))
        return spoil(*stream->capturing, "a wait for an event from outside it",
                     cudaErrorStreamCaptureIsolation);
    REQUIRE(!event->captured->ended, cudaErrorInvalidValue);
    if (!stream->capturing)
        join(stream, event->captured);
    if (stream->capturing != event->captured)
        return spoil(*stream->capturing, "a wait for another capture", cudaErrorStreamCaptureMerge);
    for (const auto &[branch, count] : event->past)
        stream->past[branch] = std::max(stream->past[branch], count);
    return add_step(stream, {}, event->past);
}

} // namespace standin

using namespace standin;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
{
    ENTER();
    TRY(check_stream(stream));
    REQUIRE(!stream->capturing, cudaErrorIllegalState);
    const auto c = std::make_shared<capture>();
    c->mode = mode;
    c->thread = std::this_thread::get_id();
    join(stream, c);
    under_way().insert(c.get());
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    ENTER();
    TRY(check_stream(stream));
    const std::shared_ptr<capture> c = stream->capturing;
    *pGraph = nullptr;
    REQUIRE(c, cudaErrorIllegalState);
    REQUIRE(stream->branch == 0, cudaErrorStreamCaptureUnmatched);
    REQUIRE(c->mode == cudaStreamCaptureModeRelaxed || c->thread == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread);
    const bool rejoined = has_rejoined(*c);
    std::vector<step> steps = std::move(c->steps);
    c->ended = true;
    under_way().erase(c.get());
    for (cudaStream_t branch : c->branches)
        branch->capturing = nullptr;
    REQUIRE(!c->spoilt, cudaErrorStreamCaptureInvalidated);
    REQUIRE(rejoined, cudaErrorStreamCaptureUnjoined);
    *pGraph = new CUgraph_st{stream->queue->gpu, c->branches.size(), std::move(steps)};
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags)
{
    ENTER();
    REQUIRE(graph, cudaErrorInvalidValue);
    if (flags & ~static_cast<unsigned long long>(cudaGraphInstantiateFlagUseNodePriority))
        die("graph flags %llu are not modelled", flags);
    *pGraphExec = new CUgraphExec_st{*graph};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    ENTER();
    TRY(check_stream(stream));
    REQUIRE(graphExec && graphExec->gpu == stream->queue->gpu, cudaErrorInvalidValue);
    if (stream->capturing)
        return spoil(*stream->capturing, __func__, cudaErrorStreamCaptureUnsupported);
    counts().graph_launches++;
    replay(*graphExec, stream->queue);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    ENTER();
    REQUIRE(graph, cudaErrorInvalidValue);
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    ENTER();
    REQUIRE(graphExec, cudaErrorInvalidValue);
    delete graphExec;
    return cudaSuccess;
}
