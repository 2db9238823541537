#include "nccl_progress.h"

#include "kernels/launch.cuh"

namespace pt
{
namespace
{

__global__ void mark(volatile progress *out, const char *doing)
{
    out->doing = doing;
    out->n_marks = out->n_marks + 1;
}

} // namespace

cudaError_t mark_progress(const queue &q, progress *out, const char *doing)
{
    return launch(q, mark, 1, 1, 0, out, doing);
}

} // namespace pt
