/* Hands each attention op to our tiled kernels. */
#include "attention.h"

#include "kernels/kernels.h"

namespace pt
{

struct attention::state {
};

attention::attention(const pt_cuda_options &)
{
}

attention::~attention() = default;

pt_status attention::prepare(const queue &, const pt_op &, pt_error *)
{
    return PT_OK;
}

pt_status attention::launch(const queue &q, const pt_op &op, pt_error *err)
{
    cudaError_t error =
        op.kind == PT_OP_ATTENTION ? tiled_attention(q, op) : tiled_attention_backward(q, op);
    if (error != cudaSuccess)
        return pt_fail(err, PT_ERR_RUN, "launching attention: %s", cudaGetErrorString(error));
    return PT_OK;
}

std::string cudnn_version()
{
    return "";
}

} // namespace pt
