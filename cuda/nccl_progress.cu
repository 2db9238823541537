#include "nccl_progress.h"

#include "kernels/launch.cuh"

namespace pt
{
namespace
{

__global__ void mark(volatile progress *out, pt_collective entered)
{
    if (entered.subject) {
        out->count = entered.count;
        out->kind = entered.kind;
        out->dtype = entered.dtype;
    }
    out->subject = entered.subject;
    out->n_marks = out->n_marks + 1;
}

} // namespace

cudaError_t mark_progress(const queue &q, progress *out, const pt_collective &entered)
{
    return launch(q, mark, 1, 1, 0, out, entered);
}

} // namespace pt
