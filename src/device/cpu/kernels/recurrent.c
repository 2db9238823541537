/* Runs the passes of the recurrent ops, which device/recurrent defines, on the pool's threads. */
#include "device/cpu/kernels/team.h"

#include "device/recurrent/convolve.h"
#include "device/recurrent/gated_norm.h"
#include "device/recurrent/scan.h"
#include "device/recurrent/scan_backward.h"

/* Defines `pass`_task. Its job is a copy, which no store can alias. */
#define MEMBER_TASK(pass, job_type)                                                                \
    static void pass##_task(const void *job, pt_task task)                                         \
    {                                                                                              \
        const job_type copy = *(const job_type *)job;                                              \
        for (int64_t item = task.first; item < task.end; item++)                                   \
            pass(&copy, item);                                                                     \
    }

#define TEAM_TASK(pass)                                                                            \
    static void pass##_task(const void *job, pt_task task)                                         \
    {                                                                                              \
        const scan_job copy = *(const scan_job *)job;                                              \
        team t = {task.scratch, task.scratch + pt_scan_scratch_floats(&copy.layout)};              \
        for (int64_t item = task.first; item < task.end; item++)                                   \
            pass(&copy, t, (int)item);                                                             \
    }

MEMBER_TASK(convolve_item, convolve_job)
MEMBER_TASK(convolve_backward_item, convolve_job)
MEMBER_TASK(add_tap_gradients, convolve_job)
MEMBER_TASK(gated_norm_item, gated_norm_job)
MEMBER_TASK(gated_norm_backward_item, gated_norm_job)
MEMBER_TASK(sum_gain_blocks, gated_norm_job)
MEMBER_TASK(add_gain_gradients, gated_norm_job)
MEMBER_TASK(add_parameter_gradients, scan_job)
TEAM_TASK(prepare_chunk)
TEAM_TASK(carry_states)
TEAM_TASK(find_outputs)
TEAM_TASK(prepare_gradients)
TEAM_TASK(carry_gradients)
TEAM_TASK(find_gradients)

static void run_strips(const pt_runner *runner, pt_task_function *task, const void *job,
                       int64_t cols, int64_t rows)
{
    pt_pool_run(runner->pool, task, job, pt_ceil_div(cols, LANES), pt_pool_grain(rows * LANES));
}

void KERNEL(convolve)(const pt_runner *runner, const pt_op *op)
{
    convolve_job job = convolve_job_of(op);
    pt_pool_run(runner->pool, convolve_item_task, &job, count_convolve_items(&job),
                pt_pool_grain((int64_t)PT_CONVOLVE_ROWS * LANES));
}

void KERNEL(convolve_backward)(const pt_runner *runner, const pt_op *op)
{
    convolve_job job = convolve_job_of(op);
    pt_pool_run(runner->pool, convolve_backward_item_task, &job, count_convolve_items(&job),
                pt_pool_grain((int64_t)PT_CONVOLVE_ROWS * LANES));
    if (job.partials.rows)
        run_strips(runner, add_tap_gradients_task, &job, job.op.x.cols,
                   job.partials.rows * job.op.taps.cols);
}

void KERNEL(gated_norm)(const pt_runner *runner, const pt_op *op)
{
    gated_norm_job job = gated_norm_job_of(op);
    pt_pool_run(runner->pool, gated_norm_item_task, &job, count_gated_norm_items(&job),
                pt_pool_grain(PT_GATED_NORM_ROWS * job.op.width));
}

void KERNEL(gated_norm_backward)(const pt_runner *runner, const pt_op *op)
{
    gated_norm_job job = gated_norm_job_of(op);
    pt_pool_run(runner->pool, gated_norm_backward_item_task, &job, count_gated_norm_items(&job),
                pt_pool_grain(PT_GATED_NORM_ROWS * job.op.width));
    if (!job.partials.rows)
        return;
    run_strips(runner, sum_gain_blocks_task, &job, job.op.x.cols, job.partials.rows);
    run_strips(runner, add_gain_gradients_task, &job, job.op.dgain.cols, job.n_runs);
}

static void run_groups(const pt_runner *runner, pt_task_function *task, const scan_job *job)
{
    pt_pool_run(runner->pool, task, job, count_group_items(job), 1);
}

/* Heads are cut into slabs only where threads would be idle. No result depends on the cut. */
static void run_slabs(const pt_runner *runner, pt_task_function *task, scan_job job)
{
    int64_t n_slabs = pt_ceil_div(pt_pool_threads(runner->pool), pt_max(count_slab_items(&job), 1));
    job.slab_cols = (int)pt_round_up(pt_ceil_div(job.slab_cols, n_slabs), PT_TILE_UNIT);
    pt_pool_run(runner->pool, task, &job, count_slab_items(&job), 1);
}

void KERNEL(scan)(const pt_runner *runner, const pt_op *op)
{
    scan_job job = scan_job_of(op);
    run_groups(runner, prepare_chunk_task, &job);
    run_slabs(runner, carry_states_task, job);
    run_groups(runner, find_outputs_task, &job);
}

void KERNEL(scan_backward)(const pt_runner *runner, const pt_op *op)
{
    scan_job job = scan_job_of(op);
    run_groups(runner, prepare_gradients_task, &job);
    run_slabs(runner, carry_gradients_task, job);
    run_groups(runner, find_gradients_task, &job);
    run_strips(runner, add_parameter_gradients_task, &job, job.layout.n_heads, job.layout.n_chunks);
}
