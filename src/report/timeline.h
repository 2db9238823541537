/* When each op, collective and pass of a few updates ran on one rank, and two ways to show it. */
#pragma once

#include <stdio.h>

#include "plan/action.h"

typedef enum { PT_OP_EVENT, PT_COLLECTIVE_EVENT, PT_PASS_EVENT, PT_UPDATE_EVENT } pt_event_kind;

typedef struct {
    pt_event_kind kind;
    pt_lane lane;
    const char *name;
    const char *variant; /* A product's orientation, a collective's group or a pass's block. */
    const char *subject; /* What a collective moves. */
    int64_t number;      /* A pass's microbatch, or an update's number. */
    double flops;
    int64_t bytes;
    double start_s, end_s; /* Times count from a barrier of all ranks. */
} pt_timed_event;

typedef struct {
    int rank;
    pt_timed_event *events; /* Events are in the order in which they were queued. */
    size_t n_events;
} pt_timeline;

/* Prints a row for each kind of op and collective, with the longest first. */
void pt_timeline_print_table(const pt_timeline *timeline, FILE *out);

/* Chrome's trace format: the start, each rank's events, and the end. */
#define PT_TRACE_START "{\"traceEvents\": [{\"name\": \"ptrain\", \"ph\": \"M\", \"pid\": 0}"
#define PT_TRACE_END "\n], \"displayTimeUnit\": \"ms\"}\n"
void pt_timeline_print_trace(const pt_timeline *timeline, FILE *out);
