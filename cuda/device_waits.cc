/* Events, and every wait of the host for the device.
 *
 * The host never blocks inside CUDA. It polls, so that watchers can end a wait for a lost peer. */
#include <algorithm>
#include <chrono>
#include <thread>

#include "device.h"

extern "C" {
#include "base/clock.h"
}

namespace pt
{
namespace
{

/* CUDA forgets an event with the segment that recorded it. By then all of that segment lies behind
 * the main stream, which can stand in for it. */
void renew(cuda_device &d, pt_event &event)
{
    if (event.segment && event.segment != d.segment)
        record(d.main, &event);
}

/* A failed query counts as an end, since nothing runs after a fault. */
bool has_ended(cuda_device &d, cudaError_t query)
{
    if (query == cudaErrorNotReady)
        return false;
    check(d, query, "running queued work");
    return true;
}

void poll_watchers(cuda_device &d, double waited_s)
{
    for (watcher *watching : d.watchers) {
        pt_error err;
        err.message[0] = '\0';
        pt_status status = watching->poll(waited_s, &err);
        if (status != PT_OK) {
            d.watcher_failed = true;
            fail(&d, status, err);
        }
    }
}

/* Sleeps for a small share of the wait so far: short waits stay short, and long ones cheap. */
void rest(double waited_s)
{
    const double spin_s = 200e-6, longest_sleep_s = 1e-3;
    if (waited_s < spin_s)
        std::this_thread::yield();
    else
        std::this_thread::sleep_for(
            std::chrono::duration<double>(std::min(waited_s / 16, longest_sleep_s)));
}

void await(cuda_device &d, pt_event &event)
{
    for (double start = pt_clock_seconds(); d.status == PT_OK;) {
        bool done = reached(&d, &event);
        double waited_s = pt_clock_seconds() - start;
        /* Watchers are polled even when the work is done: an aborted collective also ends, leaving
         * wrong numbers. */
        poll_watchers(d, done ? 0 : waited_s);
        if (done)
            return;
        rest(waited_s);
    }
}

} // namespace

void record(pt_stream *stream, pt_event *event) noexcept
{
    auto &d = *static_cast<cuda_device *>(stream->device);
    event->recorded =
        check(d, cudaEventRecord(event->handle, queue_of(stream).stream), "recording an event");
    event->segment = static_cast<cuda_stream *>(stream)->segment;
}

void wait(pt_stream *stream, pt_event *event) noexcept
{
    auto &d = *static_cast<cuda_device *>(stream->device);
    renew(d, *event);
    if (!event->recorded)
        return;
    check(d, cudaStreamWaitEvent(queue_of(stream).stream, event->handle, cudaEventWaitDefault),
          "making a stream wait");
    if (event->segment)
        static_cast<cuda_stream *>(stream)->segment = event->segment;
}

bool reached(pt_device *device, pt_event *event) noexcept
{
    cuda_device &d = use(device);
    renew(d, *event);
    return !event->recorded || has_ended(d, cudaEventQuery(event->handle));
}

pt_status sync(pt_device *device, pt_event *event, pt_error *err) noexcept
{
    auto &d = *static_cast<cuda_device *>(device);
    await(d, *event);
    return status_of(d, err);
}

void follow(cuda_stream &stream, cuda_stream &other)
{
    record(&other, other.mark);
    wait(&stream, other.mark);
}

void finish(cuda_stream &stream)
{
    record(&stream, stream.mark);
    await(*static_cast<cuda_device *>(stream.device), *stream.mark);
}

bool drain(cuda_device &d)
{
    const double grace_s = 10; /* Aborted collectives get this long to end. */
    double start = pt_clock_seconds(), last_healthy = start;
    for (cuda_stream &stream : d.streams)
        while (!has_ended(d, cudaStreamQuery(stream.handle))) {
            double now = pt_clock_seconds();
            if (!d.watcher_failed)
                last_healthy = now;
            if (now - last_healthy > grace_s)
                return false;
            poll_watchers(d, now - start);
            rest(now - start);
        }
    return true;
}

/* A launch blocks inside the driver once about a thousand are pending, where no watcher could end
 * it. So a host that far ahead of a stream that can hang waits here instead. */
void pace(cuda_stream &stream)
{
    const int64_t ops_per_milestone = 48;
    auto &d = *static_cast<cuda_device *>(stream.device);
    if (d.watchers.empty() || d.segment || ++stream.n_ops % ops_per_milestone != 0)
        return;
    pt_event *oldest =
        stream.milestones[stream.n_ops / ops_per_milestone % PT_LENGTH(stream.milestones)];
    await(d, *oldest);
    record(&stream, oldest);
}

} // namespace pt
