#include "report/profile.h"

#include <errno.h>

#include "base/file.h"
#include "base/output.h"
#include "config/updates.h"

enum { WARM_UP_UPDATES = 2, TIMED_UPDATES = 3, MOST_RANKS_TRACED_WHOLE = 16 };

struct pt_profile {
    pt_observer observer;
    pt_action_observer of_actions;
    pt_arena *arena;
    pt_executor *executor;
    pt_profile_request request;
    int64_t first, last;
    bool is_reported;

    pt_timeline timeline;
    size_t n_read;              /* Events of earlier updates, whose timers are free again. */
    size_t update, pass, work;  /* The indexes of the events that have not ended. */
    int depth;                  /* How deeply ops are nested. */
    pt_event *origin, **timers; /* Each event of this update has two timers. */
    size_t n_timers;
    pt_status status; /* The first failure to make a timer. */
    pt_error failure;
};

static bool leads_stage(const pt_profile *p, int rank)
{
    return pt_mesh_group(&p->executor->plan->mesh, rank, PT_AXIS(PT_PP)) == 0;
}

static bool is_traced(const pt_profile *p, int rank)
{
    return p->request.trace_path &&
           (p->executor->plan->config->world_size <= MOST_RANKS_TRACED_WHOLE ||
            leads_stage(p, rank));
}

static bool reports(const pt_profile *p, int rank)
{
    return is_traced(p, rank) || (p->request.table && leads_stage(p, rank));
}

static void mark(pt_profile *p, size_t event, int end)
{
    pt_device *device = p->executor->device;
    size_t at = 2 * (event - p->n_read) + (size_t)end;
    while (p->status == PT_OK && p->n_timers <= at) {
        // NOLINTNEXTLINE(bugprone-sizeof-expression)
        pt_event **added = PT_PUSH(p->arena, p->timers, p->n_timers);
        p->status = device->api->new_timer(device, added, &p->failure);
    }
    if (p->status == PT_OK)
        device->api->record(p->executor->lanes[p->timeline.events[event].lane].stream,
                            p->timers[at]);
}

static size_t open_event(pt_profile *p, pt_timed_event event)
{
    *PT_PUSH(p->arena, p->timeline.events, p->timeline.n_events) = event;
    mark(p, p->timeline.n_events - 1, 0);
    return p->timeline.n_events - 1;
}

static pt_timed_event event_of(const pt_work *work)
{
    const pt_op *op = work->op;
    if (!op)
        return (pt_timed_event){.kind = PT_COLLECTIVE_EVENT,
                                .name = work->name,
                                .variant = work->group,
                                .subject = work->subject,
                                .bytes = work->bytes};
    static const char *const orientations[2][2] = {{"a*b", "a*b'"}, {"a'*b", "a'*b'"}};
    const char *variant = op->kind == PT_OP_MATMUL
                              ? orientations[op->matmul.transpose_a][op->matmul.transpose_b]
                              : "";
    return (pt_timed_event){.kind = PT_OP_EVENT,
                            .name = pt_op_name(op->kind),
                            .variant = variant,
                            .flops = pt_op_flops(op)};
}

static void begin_work(pt_observer *observer, pt_stream *stream, const pt_work *work)
{
    pt_profile *p = (pt_profile *)observer;
    if (p->depth++)
        return;
    pt_timed_event event = event_of(work);
    for (pt_lane lane = 0; lane < PT_LANE_COUNT; lane++)
        if (p->executor->lanes[lane].stream == stream)
            event.lane = lane;
    p->work = open_event(p, event);
}

static void end_work(pt_observer *observer, pt_stream *stream)
{
    (void)stream;
    pt_profile *p = (pt_profile *)observer;
    if (!--p->depth)
        mark(p, p->work, 1);
}

static pt_profile *profile_of(pt_action_observer *observer)
{
    return pt_offset(observer, -(int64_t)offsetof(pt_profile, of_actions));
}

static void begin_action(pt_action_observer *observer, const pt_action *action)
{
    pt_profile *p = profile_of(observer);
    if (p->executor->device->observer && pt_action_is_pass(action))
        p->pass = open_event(
            p, (pt_timed_event){.kind = PT_PASS_EVENT,
                                .name = action->kind == PT_FORWARD ? "forward" : "backward",
                                .variant = p->executor->plan->model.blocks[action->pass.block].name,
                                .number = action->pass.microbatch});
}

static void end_action(pt_action_observer *observer, const pt_action *action)
{
    pt_profile *p = profile_of(observer);
    if (p->executor->device->observer && pt_action_is_pass(action))
        mark(p, p->pass, 1);
}

static pt_status close_trace(const char *path, FILE *file, pt_error *err)
{
    bool is_written = file && !ferror(file);
    if ((file && fclose(file) != 0) || !is_written)
        return pt_fail(err, PT_ERR_RUN, "could not write --trace \"%s\": %s", path,
                       strerror(errno));
    return PT_OK;
}

static pt_status add_to_trace(const char *path, const char *mode, const char *text, pt_error *err)
{
    FILE *file = fopen(path, mode);
    if (file)
        fputs(text, file);
    return close_trace(path, file, err);
}

/* The metrics are open by now, and may still be empty. */
static pt_status start_trace(const char *path, const char *metrics_path, pt_error *err)
{
    if (pt_file_is_same(path, metrics_path))
        return pt_fail(err, PT_ERR_INPUT,
                       "--trace \"%s\" is also logger.metrics_path. Choose another path.", path);
    PT_TRY(pt_output_check_kind("--trace", path, "a trace", PT_TRACE_START, err));
    return add_to_trace(path, "w", PT_TRACE_START, err);
}

static bool is_passed_over(const pt_executor *executor, int64_t iteration)
{
    return pt_updates_have(executor->plan->config->train.iterations_to_skip, iteration);
}

/* Reduces the range to the updates that are timed, which include at least the last one that runs.
 * Returns whether any update runs. */
static bool choose_updates(const pt_executor *executor, int64_t *first, int64_t *last)
{
    int n_run = 0;
    for (int64_t at = *first, end = *last; at <= end && n_run < WARM_UP_UPDATES + TIMED_UPDATES;
         at++) {
        if (is_passed_over(executor, at))
            continue;
        if (n_run++ <= WARM_UP_UPDATES)
            *first = at;
        *last = at;
    }
    return n_run > 0;
}

pt_status pt_profile_open(pt_profile **out, pt_arena *arena, pt_executor *executor,
                          pt_profile_request request, int64_t first, int64_t last, pt_error *err)
{
    *out = NULL;
    if (!request.table && !request.trace_path)
        return PT_OK;
    if (!choose_updates(executor, &first, &last)) {
        if (executor->rank == 0)
            fputs("ptrain: warning: there is no update to profile\n", stderr);
        return PT_OK;
    }
    if (request.trace_path && executor->rank == 0)
        PT_TRY(start_trace(request.trace_path, executor->plan->config->logger.metrics_path, err));
    *out = PT_NEW(arena, pt_profile, 1);
    **out = (pt_profile){.observer = {.begin = begin_work, .end = end_work},
                         .of_actions = {.begin = begin_action, .end = end_action},
                         .arena = arena,
                         .executor = executor,
                         .request = request,
                         .first = first,
                         .last = last,
                         .timeline = {.rank = executor->rank}};
    return executor->device->api->new_timer(executor->device, &(*out)->origin, err);
}

bool pt_profile_covers(const pt_profile *p, int64_t iteration)
{
    return p && iteration >= p->first && iteration <= p->last &&
           !is_passed_over(p->executor, iteration);
}

static pt_status barrier(const pt_profile *p, pt_error *err)
{
    return pt_executor_agree(p->executor, &(int64_t){0}, "the profile", err);
}

pt_status pt_profile_begin(pt_profile *p, int64_t iteration, pt_error *err)
{
    if (!pt_profile_covers(p, iteration))
        return PT_OK;
    pt_device *device = p->executor->device;
    PT_TRY(barrier(p, err)); /* Some ranks have just read their timers. */
    if (iteration == p->first)
        device->api->record(device->main, p->origin);
    p->executor->observer = &p->of_actions;
    if (reports(p, p->executor->rank)) {
        device->observer = &p->observer;
        p->update = open_event(
            p, (pt_timed_event){
                   .kind = PT_UPDATE_EVENT, .name = "update", .variant = "", .number = iteration});
    }
    return PT_OK;
}

static pt_status read_timers(pt_profile *p, pt_error *err)
{
    pt_device *device = p->executor->device;
    device->observer = NULL;
    mark(p, p->update, 1);
    if (p->status != PT_OK) {
        *err = p->failure;
        return p->status;
    }
    PT_TRY(pt_executor_wait(p->executor, err));
    for (pt_event **pair = p->timers; p->n_read < p->timeline.n_events; pair += 2) {
        pt_timed_event *event = &p->timeline.events[p->n_read++];
        event->start_s = device->api->seconds_between(device, p->origin, pair[0]);
        event->end_s = device->api->seconds_between(device, p->origin, pair[1]);
    }
    return PT_OK;
}

static pt_status report_own(const pt_profile *p, pt_error *err)
{
    if (p->request.table && leads_stage(p, p->timeline.rank) && p->timeline.n_events) {
        pt_timeline_print_table(&p->timeline, stdout);
        fflush(stdout);
    }
    if (!is_traced(p, p->timeline.rank))
        return PT_OK;
    FILE *file = fopen(p->request.trace_path, "a");
    if (file)
        pt_timeline_print_trace(&p->timeline, file);
    return close_trace(p->request.trace_path, file, err);
}

/* The ranks write their events in turn, since they share one file. */
pt_status pt_profile_report(pt_profile *p, pt_fault *fault, pt_error *err)
{
    if (!p || p->is_reported)
        return PT_OK;
    p->is_reported = true;
    if (p->timeline.rank == 0 && !p->timeline.n_events)
        fputs("ptrain: warning: the run stopped before the first update to profile\n", stderr);
    for (int rank = 0; rank < p->executor->plan->config->world_size; rank++) {
        if (!reports(p, rank))
            continue;
        if (rank == p->timeline.rank)
            pt_fault_note(fault, report_own(p, err), err);
        PT_TRY(barrier(p, err));
    }
    if (p->timeline.rank == 0 && p->request.trace_path)
        pt_fault_note(fault, add_to_trace(p->request.trace_path, "a", PT_TRACE_END, err), err);
    return PT_OK;
}

pt_status pt_profile_end(pt_profile *p, int64_t iteration, pt_fault *fault, pt_error *err)
{
    if (!pt_profile_covers(p, iteration))
        return PT_OK;
    p->executor->observer = NULL;
    if (p->executor->device->observer)
        PT_TRY(read_timers(p, err));
    return iteration == p->last ? pt_profile_report(p, fault, err) : PT_OK;
}
