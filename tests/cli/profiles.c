/* --profile, --trace, and the metrics of speed. No test here depends on how long anything takes. */
#include <math.h>

#include "cli/ptrain.h"

#define SPLIT PP(2) FSDP2 " train.global_batch_size=4 train.train_iters=7 --ranks 4 "

static const char *text_in(const json_t *event, const char *name)
{
    const char *text = json_string_value(json_object_get(event, name));
    return text ? text : "";
}

static double number_in(const json_t *event, const char *name)
{
    return json_number_value(json_object_get(event, name));
}

static json_t *read_trace(void)
{
    json_error_t error;
    json_t *trace = json_load_file(scratch_path("trace.json"), 0, &error);
    cr_assert(trace, "line %d: %s", error.line, error.text);
    return trace;
}

/* Sums an argument over one rank's events whose names start with `name`. Without an argument, it
 * counts them. */
static double total(const json_t *trace, int rank, const char *name, const char *argument)
{
    double sum = 0;
    size_t i;
    json_t *event;
    json_array_foreach (json_object_get(trace, "traceEvents"), i, event)
        if (number_in(event, "pid") == rank && strcmp(text_in(event, "ph"), "X") == 0 &&
            strncmp(text_in(event, "name"), name, strlen(name)) == 0)
            sum += argument ? number_in(json_object_get(event, "args"), argument) : 1;
    return sum;
}

/* Perfetto drops a slice that straddles the end of another on its track. */
static void expect_nested(const json_t *trace)
{
    double ends[4][3][4];
    int depths[4][3] = {{0}};
    size_t i;
    json_t *event;
    json_array_foreach (json_object_get(trace, "traceEvents"), i, event) {
        if (strcmp(text_in(event, "ph"), "X") != 0)
            continue;
        int rank = (int)number_in(event, "pid"), lane = (int)number_in(event, "tid");
        double start = round(1e3 * number_in(event, "ts"));
        double end = start + round(1e3 * number_in(event, "dur")), *open = ends[rank][lane];
        int *depth = &depths[rank][lane];
        while (*depth && open[*depth - 1] <= start)
            --*depth;
        if (start < 0 || end < start || *depth > 2 || (*depth && end > open[*depth - 1]))
            cr_assert_fail("event %zu, %s, is out of place", i, text_in(event, "name"));
        open[(*depth)++] = end;
    }
}

Test(profiles, a_trace_has_all_the_work_of_three_updates_on_every_rank)
{
    expect_exit(0, RUN SPLIT "--trace trace.json logger.peak_tflops=0.5");
    json_t *trace = read_trace();
    expect_nested(trace);
    double flops = 0;
    for (int rank = 0; rank < 4; rank++) {
        cr_expect_eq(total(trace, rank, "update", "iteration"), 3 + 4 + 5);
        cr_expect_eq(total(trace, rank, "attention_backward", NULL), 3 * 2);
        cr_expect_eq(total(trace, rank, "exchange", "bytes"), 3 * 2 * 2 * 11 * 30 * 4);
        cr_expect_gt(total(trace, rank, "reduce-scatter", "bytes"), 0);
        flops += total(trace, rank, "", "flops") / 3;
    }
    json_decref(trace);
    double peak_flops = 4 * 0.5e12 * metric("step_ms").values[0] / 1e3;
    cr_expect_float_eq(metric("mfu").values[0] * peak_flops / flops, 1, 1e-9);
}

Test(profiles, profiling_changes_no_result_and_each_stage_prints_a_table)
{
    const char *graphs[] = {BLOCK_GRAPHS, ITERATION_GRAPH STEP_GRAPH};
    expect_exit(0, RUN SPLIT);
    column want = metric("loss");
    for (int i = 0; i < 2; i++) {
        const char *out =
            expect_exit(
                0, text_of(RUN SPLIT "--profile model.cuda_graph_warmup_steps=1 %s", graphs[i]))
                .out;
        cr_expect_arr_eq(metric("loss").values, want.values, 7 * sizeof(double));
        expect_contains(out, "profile    rank 0, the mean of 3 updates");
        expect_contains(out, "profile    rank 2, the mean of 3 updates");
        cr_expect_eq(count_occurrences(out, "\n  attention_backward           main        2 "), 2);
        cr_expect_eq(count_occurrences(out, "\n  exchange "), 2, "%s", out);
        cr_expect_eq(isnan(metric("slowest_rank").values[6]) != 0, i == 1);
    }
}

Test(profiles, a_short_run_traces_its_last_update)
{
    expect_exit(0, RUN "--trace trace.json");
    expect_exit(0, RUN "--trace trace.json train.exit_interval=2");
    json_t *trace = read_trace();
    cr_expect_eq(total(trace, 0, "update", "iteration"), 2);
    json_decref(trace);
}

Test(profiles, updates_that_are_passed_over_neither_warm_up_nor_are_timed)
{
    expect_exit(0, RUN "--trace trace.json train.train_iters=9 train.iterations_to_skip=[1,4,6]");
    json_t *trace = read_trace();
    cr_expect_eq(total(trace, 0, "update", "iteration"), 5 + 7 + 8);
    json_decref(trace);
    expect_contains(expect_exit(0, RUN "--profile train.iterations_to_skip=1-3").err,
                    "there is no update to profile");
}

Test(profiles, a_run_that_stops_sooner_says_that_it_profiled_nothing)
{
    expect_contains(expect_exit(3, RUN "--profile train.exit_duration_in_mins=1e-9").err,
                    "stopped before the first update to profile");
}

Test(profiles, a_trace_replaces_no_other_kind_of_file)
{
    expect_contains(expect_exit(1, "echo notes >notes; " RUN "--trace notes").err,
                    "--trace \"notes\" exists and does not hold a trace");
    cr_expect_str_eq(read_file(scratch_path("notes"), NULL), "notes\n");
    expect_contains(expect_exit(1, RUN "--trace ./both logger.metrics_path=both").err,
                    "is also logger.metrics_path");
    expect_contains(expect_exit(3, RUN "--trace missing/trace").err, "No such file or directory");
}

Test(profiles, every_line_of_metrics_has_the_pace)
{
    expect_exit(0, RUN "--ranks 3");
    for (int i = 0; i < 3; i++) {
        cr_expect(metric("slowest_rank").values[i] >= 0 && metric("slowest_rank").values[i] < 3);
        cr_expect_gt(metric("fastest_pass_ms").values[i], 0);
        cr_expect_geq(metric("slowest_pass_ms").values[i], metric("fastest_pass_ms").values[i]);
        cr_expect_gt(metric("data_wait_ms").values[i], 0);
        cr_expect_gt(metric("mfu").values[i], 0);
    }
}
