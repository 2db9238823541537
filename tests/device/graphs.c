/* The CPU's graphs keep to CUDA's rules of capture. */
#include "device/trial.h"
#include "support/files.h"

/* Captures steps: m and s add to a counter on the main and side streams, f forks the side stream,
 * j joins it, and w waits for an event from before. Replays twice if that is accepted. */
static pt_status capture(const char *steps, float *counter, pt_error *err)
{
    pt_device *device = open_cpu(PT_ISA_BEST, 1);
    const pt_device_api *api = device->api;
    pt_stream *main = device->main, *side = NULL;
    pt_event *event = NULL;
    assert_ok(api->new_stream(device, &side, err), *err);
    assert_ok(api->new_event(device, &event, err), *err);
    float one = 1;
    pt_op add = {PT_OP_COPY, .copy = {pt_matrix_of(counter, PT_F32, 1, 1),
                                      pt_matrix_of(&one, PT_F32, 1, 1), true}};

    api->record(main, event);
    api->begin_capture(device);
    for (const char *step = steps; *step; step++) {
        if (*step == 'm' || *step == 's') {
            pt_launch(*step == 'm' ? main : side, &add);
            continue;
        }
        if (*step != 'w')
            api->record(*step == 'f' ? main : side, event);
        api->wait(*step == 'f' ? side : main, event);
    }
    pt_graph *graph = NULL;
    pt_status status = api->end_capture(device, &graph, err);
    cr_expect_eq(*counter, 0);
    for (int i = 0; status == PT_OK && i < 2; i++)
        api->replay(device, graph);
    api->close(device);
    return status;
}

Test(graphs, captured_work_runs_at_each_replay_and_not_before)
{
    float counter = 0;
    pt_error err = {{0}};
    assert_ok(capture("mfssjmfsj", &counter, &err), err);
    cr_expect_eq(counter, 10);
}

Test(graphs, what_cuda_would_not_capture_is_refused)
{
    static const char *const cases[][2] = {{"mfs", "never waits"},
                                           {"fsjs", "never waits"},
                                           {"sj", "before it waits"},
                                           {"wm", "outside"}};
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        float counter = 0;
        pt_error err = {{0}};
        cr_expect_eq(capture(cases[i][0], &counter, &err), PT_ERR_RUN);
        expect_contains(err.message, cases[i][1]);
    }
}
