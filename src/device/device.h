/* What a device offers: memory, streams that run ops in order, and events that order streams. */
#pragma once

#include "device/op.h"

typedef struct pt_device pt_device;
typedef struct pt_event pt_event;
typedef struct pt_graph pt_graph;

typedef struct {
    pt_device *device;
} pt_stream;

enum { PT_BUFFER_ALIGNMENT = 256 };

typedef enum {
    PT_DEVICE_MEMORY,
    PT_STAGING_MEMORY, /* Host memory that a transfer may use while the host goes on. */
} pt_memory_kind;

/* One host thread drives a device. It owns all that it hands out, until close().
 *
 * Queueing cannot fail. When an op does, the device keeps that first error, drops all later ops on
 * every stream while events still pass, and returns the error from every sync(). */
typedef struct {
    /* Waits for queued work, then frees everything. */
    void (*close)(pt_device *device);

    /* Zeroed and 256-byte aligned. */
    pt_status (*alloc)(pt_device *device, pt_memory_kind kind, int64_t bytes, void **out,
                       pt_error *err);

    /* A stream that runs beside the main one, for collectives and the copies around them. */
    pt_status (*new_stream)(pt_device *device, pt_stream **out, pt_error *err);
    pt_status (*new_event)(pt_device *device, pt_event **out, pt_error *err);

    /* An event that also notes when the device reached it. Two that have been reached can be
     * compared. It is never captured, and not recorded again until it is reached. */
    pt_status (*new_timer)(pt_device *device, pt_event **out, pt_error *err);
    double (*seconds_between)(pt_device *device, pt_event *earlier, pt_event *later);

    /* Readies the device for ops of these shapes, types and options; pointers are ignored. It may
     * allocate, compile and wait, none of which launch() ever does for an op that it has seen. An
     * op that is launched without it is still right, but may be slower. */
    pt_status (*prepare)(pt_device *device, const pt_op *op, pt_error *err);

    /* Copies `op`. It may run before this returns, or at any time up to a later event. */
    void (*launch)(pt_stream *stream, const pt_op *op);

    /* Makes `event` stand for the work queued on `stream` so far. The three functions below see
     * the latest record() at the time of their call; an event never recorded has been reached. */
    void (*record)(pt_stream *stream, pt_event *event);
    void (*wait)(pt_stream *stream, pt_event *event);
    bool (*reached)(pt_device *device, pt_event *event);
    pt_status (*sync)(pt_device *device, pt_event *event, pt_error *err);

    /* Between these two, work that is queued on the main stream is recorded and not run, and so is
     * that of a stream from when it waits for recorded work. The main stream must have waited for
     * all of it by the end. Meanwhile the host may only launch, record and wait; an event that is
     * waited for must have been recorded in the same capture, and means nothing after it. */
    void (*begin_capture)(pt_device *device);
    pt_status (*end_capture)(pt_device *device, pt_graph **out, pt_error *err);

    /* Queues the recorded work, with the same arguments, as one item of the main stream. */
    void (*replay)(pt_device *device, pt_graph *graph);
} pt_device_api;

/* An op, a collective or an exchange. The texts outlast the device. */
typedef struct {
    const pt_op *op; /* NULL for a collective or a message, which the rest describes. */
    const char *name, *group, *subject;
    int64_t bytes;
} pt_work;

/* Is told of work just before and after it is queued. A collective's own ops lie within it. */
typedef struct pt_observer pt_observer;
struct pt_observer {
    void (*begin)(pt_observer *observer, pt_stream *stream, const pt_work *work);
    void (*end)(pt_observer *observer, pt_stream *stream);
};

struct pt_device {
    const pt_device_api *api;
    pt_stream *main;
    pt_observer *observer; /* NULL unless the run is being profiled. */
    bool host_addressable; /* The host can read and write PT_DEVICE_MEMORY. */
    unsigned scalings;     /* Bit s: it has quantised products of the pt_scaling s. */
    char description[128]; /* For the start-up summary: "cpu (AVX-512, 2 threads a rank)". */
};

static inline void pt_observe_begin(pt_stream *stream, pt_work work)
{
    pt_observer *observer = stream->device->observer;
    if (observer)
        observer->begin(observer, stream, &work);
}

static inline void pt_observe_end(pt_stream *stream)
{
    pt_observer *observer = stream->device->observer;
    if (observer)
        observer->end(observer, stream);
}

static inline void pt_launch(pt_stream *stream, const pt_op *op)
{
    pt_work work = {.op = op};
    pt_observe_begin(stream, work);
    stream->device->api->launch(stream, op);
    pt_observe_end(stream);
}
