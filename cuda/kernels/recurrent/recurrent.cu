/* Launches the passes of the recurrent ops, which device/recurrent defines. */
#include "kernels/grid.cuh"
#include "kernels/kernels.h"
#include "kernels/recurrent/team.cuh"

namespace pt::recurrent
{

#include "device/recurrent/convolve.h"
#include "device/recurrent/gated_norm.h"
#include "device/recurrent/scan.h"
#include "device/recurrent/scan_backward.h"

constexpr int team_members = team_threads / LANES;

/* A state is cut into slabs this wide, so that a few heads still occupy many blocks. */
constexpr int slab_cols = 32;

template <typename Job, void Pass(const Job *, int64_t)>
static __global__ void __launch_bounds__(team_threads, 2)
    member_pass(const Job job, int64_t n_items)
{
    int64_t item = (int64_t)blockIdx.x * team_members + threadIdx.x / LANES;
    if (item < n_items)
        Pass(&job, item);
}

template <void Pass(const scan_job *, team, int)>
static __global__ void __launch_bounds__(team_threads, 1) team_pass(const scan_job job, int n_items)
{
    team t = {.scratch = job.layout.scratch + blockIdx.x * pt_scan_scratch_floats(&job.layout),
              .on_tensor_cores = job.op.v.dtype != PT_F32};
    for (int item = (int)blockIdx.x; item < n_items; item += (int)gridDim.x) {
        Pass(&job, t, item);
        team_sync(); /* The next item takes the same scratch. */
    }
}

template <typename Job>
static cudaError_t run_members(const queue &q, void (*kernel)(Job, int64_t), const Job &job,
                               int64_t n_items)
{
    if (n_items == 0)
        return cudaSuccess;
    return launch(q, kernel, (unsigned)pt_ceil_div(n_items, team_members), team_threads, 0, job,
                  n_items);
}

static cudaError_t run_teams(const queue &q, void (*kernel)(scan_job, int), const scan_job &job,
                             int n_items)
{
    if (n_items == 0)
        return cudaSuccess;
    return launch(q, kernel, (unsigned)pt_min(n_items, job.layout.n_teams), team_threads, 0, job,
                  n_items);
}

static scan_job job_in_slabs(const pt_op &op)
{
    scan_job job = scan_job_of(&op);
    job.slab_cols = slab_cols;
    return job;
}

cudaError_t convolve(const queue &q, const pt_op &op)
{
    convolve_job job = convolve_job_of(&op);
    return run_members(q, member_pass<convolve_job, convolve_item>, job,
                       count_convolve_items(&job));
}

cudaError_t convolve_backward(const queue &q, const pt_op &op)
{
    convolve_job job = convolve_job_of(&op);
    PT_RETURN_IF_FAILED(run_members(q, member_pass<convolve_job, convolve_backward_item>, job,
                                    count_convolve_items(&job)));
    return run_members(q, member_pass<convolve_job, add_tap_gradients>, job,
                       job.partials.rows ? job.n_strips : 0);
}

cudaError_t gated_norm(const queue &q, const pt_op &op)
{
    gated_norm_job job = gated_norm_job_of(&op);
    return run_members(q, member_pass<gated_norm_job, gated_norm_item>, job,
                       count_gated_norm_items(&job));
}

cudaError_t gated_norm_backward(const queue &q, const pt_op &op)
{
    gated_norm_job job = gated_norm_job_of(&op);
    PT_RETURN_IF_FAILED(run_members(q, member_pass<gated_norm_job, gated_norm_backward_item>, job,
                                    count_gated_norm_items(&job)));
    if (!job.partials.rows)
        return cudaSuccess;
    PT_RETURN_IF_FAILED(run_members(q, member_pass<gated_norm_job, sum_gain_blocks>, job,
                                    pt_ceil_div(job.op.x.cols, LANES)));
    return run_members(q, member_pass<gated_norm_job, add_gain_gradients>, job,
                       pt_ceil_div(job.op.dgain.cols, LANES));
}

cudaError_t scan(const queue &q, const pt_op &op)
{
    scan_job job = job_in_slabs(op);
    PT_RETURN_IF_FAILED(run_teams(q, team_pass<prepare_chunk>, job, count_group_items(&job)));
    PT_RETURN_IF_FAILED(run_teams(q, team_pass<carry_states>, job, count_slab_items(&job)));
    return run_teams(q, team_pass<find_outputs>, job, count_group_items(&job));
}

cudaError_t scan_backward(const queue &q, const pt_op &op)
{
    scan_job job = job_in_slabs(op);
    PT_RETURN_IF_FAILED(run_teams(q, team_pass<prepare_gradients>, job, count_group_items(&job)));
    PT_RETURN_IF_FAILED(run_teams(q, team_pass<carry_gradients>, job, count_slab_items(&job)));
    PT_RETURN_IF_FAILED(run_teams(q, team_pass<find_gradients>, job, count_group_items(&job)));
    return run_members(q, member_pass<scan_job, add_parameter_gradients>, job,
                       pt_ceil_div(job.layout.n_heads, LANES));
}

} // namespace pt::recurrent
