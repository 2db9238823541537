/* Graphs on the CPU: the calls that were made on the streams, to be made again. Capture is held to
 * CUDA's rules, so that a list which can be captured here can be captured there. */
#pragma once

#include "base/arena.h"
#include "device/device.h"

typedef enum { PT_CALL_LAUNCH, PT_CALL_RECORD, PT_CALL_WAIT } pt_call_kind;

typedef struct {
    pt_call_kind kind;
    pt_stream *stream;
    pt_event *event;
    pt_op op;
} pt_call;

struct pt_graph {
    pt_call *calls;
    int n_calls;
};

/* Refuses work on a stream that had not joined the capture, a wait for an event from outside it,
 * and work that the main stream has not waited for at the end. */
pt_status pt_graph_check(const pt_graph *graph, const pt_stream *main, pt_error *err);

void pt_graph_replay(pt_device *device, pt_graph *graph);
