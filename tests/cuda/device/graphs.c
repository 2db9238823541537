/* Captures on the CUDA device, and how host calls cut them. */
#include <pthread.h>
#include <stdlib.h>

#include "cuda/device/gpu.h"
#include "cuda/standin/standin.h"
#include "support/files.h"

TestSuite(graphs, .timeout = 120);

static pt_status treble(const void *args, pt_error *err)
{
    (void)err;
    **(float *const *)args *= 3;
    return PT_OK;
}

static void call(pt_stream *stream, pt_status (*function)(const void *, pt_error *), void *arg)
{
    pt_op op = {PT_OP_HOST_CALL, .host_call.function = function};
    memcpy(op.host_call.args, &arg, sizeof arg);
    pt_launch(stream, &op);
}

static pt_graph *end_capture(gpu *g)
{
    pt_graph *graph = NULL;
    assert_ok(g->api->end_capture(g->device, &graph, &g->err), g->err);
    return graph;
}

Test(graphs, work_is_recorded_once_and_replayed_as_one_launch)
{
    gpu g = open_gpu(0);
    pt_matrix sum = new_cell(&g), one = new_cell(&g);
    g.api->begin_capture(g.device);
    set_cell(g.main, one, 1);
    order(&g, g.main, g.side);
    add_cell(g.side, sum, one);
    order(&g, g.side, g.main);
    pt_graph *graph = end_capture(&g);
    cr_expect_eq(read_cell(&g, sum), 0);

    for (int i = 0; i < 3; i++)
        g.api->replay(g.device, graph);
    cr_expect_eq(standin_count().graph_launches, 3);

    /* An event of the capture, if it is used after all, stands for the replays too. */
    g.api->begin_capture(g.device);
    g.api->record(g.main, g.event);
    end_capture(&g);
    g.api->wait(g.side, g.event);
    set_cell(g.side, sum, -1);
    assert_ok(finish(&g, g.side), g.err);
    cr_expect_eq(read_cell(&g, sum), -1);
    g.api->close(g.device);
}

typedef struct {
    pt_matrix x, y, one;
    float *staging;
    pt_stream *third;
    pt_event *early;
} cells;

/* x ← 3(x + 1) + y + 1, y ← y + 1, with work on three streams that spans the host call. */
static void queue_step(gpu *g, const cells *c)
{
    set_cell(g->main, c->one, 1);
    add_cell(g->main, c->x, c->one);
    order(g, g->main, g->side);
    g->api->wait(c->third, g->event);
    add_cell(c->third, c->y, c->one);
    g->api->record(c->third, c->early);

    transfer(g->side, c->staging, c->x.data, sizeof(float));
    call(g->side, treble, c->staging);
    transfer(g->side, c->x.data, c->staging, sizeof(float));

    g->api->wait(g->main, c->early);
    order(g, g->side, g->main);
    add_cell(g->main, c->x, c->y);
}

static void expect_replay_to_equal_eager(const char *stream_order)
{
    setenv("STANDIN_ORDER", stream_order, 1);
    gpu g = open_gpu(0);
    cells c = {new_cell(&g), new_cell(&g), new_cell(&g), .staging = take(&g, PT_STAGING_MEMORY, 4)};
    assert_ok(g.api->new_stream(g.device, &c.third, &g.err), g.err);
    assert_ok(g.api->new_event(g.device, &c.early, &g.err), g.err);
    g.api->begin_capture(g.device);
    queue_step(&g, &c);
    queue_step(&g, &c);
    pt_graph *graph = end_capture(&g);

    g.api->replay(g.device, graph);
    queue_step(&g, &c);
    g.api->replay(g.device, graph);
    float want = 0;
    for (int y = 1; y <= 5; y++)
        want = 3 * (want + 1) + y;
    cr_expect_eq(read_cell(&g, c.x), want);
    g.api->close(g.device);
}

Test(graphs, host_calls_keep_their_place_when_side_streams_lag)
{
    expect_replay_to_equal_eager("main-first");
}

Test(graphs, host_calls_keep_their_place_when_side_streams_rush)
{
    expect_replay_to_equal_eager("side-first");
}

static void expect_refusal(gpu *g, const char *words)
{
    pt_graph *graph = NULL;
    cr_expect_eq(g->api->end_capture(g->device, &graph, &g->err), PT_ERR_RUN);
    expect_contains(g->err.message, words);
    g->api->close(g->device);
}

Test(graphs, work_that_the_main_stream_never_waits_for_is_refused)
{
    gpu g = open_gpu(0);
    pt_matrix cell = new_cell(&g);
    g.api->begin_capture(g.device);
    order(&g, g.main, g.side);
    set_cell(g.side, cell, 1);
    expect_refusal(&g, "ending a capture");
}

Test(graphs, a_host_call_outside_the_capture_is_refused)
{
    gpu g = open_gpu(0);
    g.api->begin_capture(g.device);
    call(g.side, treble, NULL);
    expect_refusal(&g, "before it waits for the main one");
}

static void *open_and_close(void *opened)
{
    pt_device *device = NULL;
    pt_error err;
    *(bool *)opened = pt_cuda_entry.plugin->open(&device, (pt_cuda_options){0}, &err) == PT_OK;
    if (device)
        device->api->close(device);
    return NULL;
}

Test(graphs, survive_another_thread_opening_and_closing_the_same_gpu)
{
    gpu g = open_gpu(0);
    pt_matrix cell = new_cell(&g);
    bool opened = false;
    pthread_t other;
    g.api->begin_capture(g.device);
    cr_assert_eq(pthread_create(&other, NULL, open_and_close, &opened), 0);

    /* It cannot end yet. The wait only gives it time to do harm. */
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += 2;
    cr_assert_neq(pthread_timedjoin_np(other, NULL, &until), 0);
    set_cell(g.main, cell, 7);
    g.api->replay(g.device, end_capture(&g));
    pthread_join(other, NULL);
    cr_expect(opened);
    cr_expect_eq(read_cell(&g, cell), 7);
    g.api->close(g.device);
}
