#include "device/cpu/graph.h"

enum { NONE = -1 };

/* The latest call before `at` on its stream or, with `by_event`, that recorded its event. */
static int find_earlier(const pt_graph *graph, int at, bool by_event)
{
    const pt_call *call = &graph->calls[at];
    while (at-- > 0) {
        const pt_call *earlier = &graph->calls[at];
        if (by_event ? earlier->kind == PT_CALL_RECORD && earlier->event == call->event
                     : earlier->stream == call->stream)
            return at;
    }
    return NONE;
}

/* Goes backwards, marking all that the main stream's calls depend on. */
static const char *find_fault(const pt_graph *graph, const pt_stream *main, bool *joined)
{
    for (int at = graph->n_calls - 1; at >= 0; at--) {
        const pt_call *call = &graph->calls[at];
        bool waits = call->kind == PT_CALL_WAIT;
        joined[at] |= call->stream == main;
        if (call->kind == PT_CALL_LAUNCH && !joined[at])
            return "the main stream never waits for some of its work";

        int before = find_earlier(graph, at, false);
        if (before != NONE)
            joined[before] |= joined[at];
        else if (call->stream != main && !waits)
            return "a stream is used before it waits for the main one";

        int recorded = waits ? find_earlier(graph, at, true) : NONE;
        if (recorded != NONE)
            joined[recorded] |= joined[at];
        else if (waits)
            return "it waits for an event that was recorded outside it";
    }
    return NULL;
}

pt_status pt_graph_check(const pt_graph *graph, const pt_stream *main, pt_error *err)
{
    pt_arena arena = {0};
    const char *fault = find_fault(graph, main, PT_NEW(&arena, bool, graph->n_calls));
    pt_arena_free(&arena);
    return fault ? pt_fail(err, PT_ERR_RUN, "a graph cannot be captured: %s", fault) : PT_OK;
}

void pt_graph_replay(pt_device *device, pt_graph *graph)
{
    for (int i = 0; i < graph->n_calls; i++) {
        const pt_call *call = &graph->calls[i];
        if (call->kind == PT_CALL_LAUNCH)
            pt_launch(call->stream, &call->op);
        else
            (call->kind == PT_CALL_RECORD ? device->api->record : device->api->wait)(call->stream,
                                                                                     call->event);
    }
}
