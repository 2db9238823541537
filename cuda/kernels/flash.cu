/* Flash attention on tensor cores: the tiling for each width of head, and the library that they
 * make. */
#include <cinttypes>

#include "attention_library.h"
#include "kernels/flash_backward.cuh"
#include "kernels/flash_forward.cuh"

namespace pt
{
namespace
{

using namespace flash;

/* clang-format off */
template <pt_dtype Type> struct up_to_64 {
    using forward = tiling<Type, 64, 64, 2, 64, 3, 2, true>;
    using queries = tiling<Type, 64, 64, 1, 64, 3, 3, true>;
    using keys    = tiling<Type, 64, 64, 1, 64, 3, 3, false>;
};

template <pt_dtype Type> struct up_to_128 {
    using forward = tiling<Type, 128, 128, 2, 128, 2, 1, false>;
    using queries = tiling<Type, 128, 128, 2, 64, 3, 1, true>;
    using keys    = tiling<Type, 128, 128, 2, 64, 3, 1, false>;
};

template <pt_dtype Type> struct latent {
    using forward = tiling<Type, 192, 128, 2, 64, 2, 1, false>;
    using queries = tiling<Type, 192, 128, 2, 64, 2, 1, false>;
    using keys    = tiling<Type, 192, 128, 2, 32, 3, 1, false>;
};

template <pt_dtype Type> struct up_to_256 {
    using forward = tiling<Type, 256, 256, 1, 32, 2, 1, false>;
    using queries = tiling<Type, 256, 256, 1, 32, 2, 1, false>;
    using keys    = tiling<Type, 256, 256, 1, 32, 2, 1, false>;
};
/* clang-format on */

template <typename Tilings> struct flash_plan final : attention_plan {
    int64_t workspace_bytes() const override
    {
        return 0;
    }

    pt_status run(const queue &q, const pt_op &op, void *, pt_error *err) override
    {
        cudaError_t error = op.kind == PT_OP_ATTENTION
                                ? launch_forward<typename Tilings::forward>(q, problem_of(op.attention))
                                : launch_backward<typename Tilings::queries, typename Tilings::keys>(
                                      q, backward_problem_of(op));
        if (error != cudaSuccess)
            return pt_fail(err, PT_ERR_RUN, "launching them: %s", cudaGetErrorString(error));
        return PT_OK;
    }
};

template <pt_dtype Type> std::unique_ptr<attention_plan> plan_for(const pt_attention_op &op)
{
    int64_t widest = pt_max(op.head_width, op.value_width);
    if (widest <= 64)
        return std::make_unique<flash_plan<up_to_64<Type>>>();
    if (widest <= 128)
        return std::make_unique<flash_plan<up_to_128<Type>>>();
    if (op.head_width <= 192 && op.value_width <= 128)
        return std::make_unique<flash_plan<latent<Type>>>();
    return std::make_unique<flash_plan<up_to_256<Type>>>();
}

struct flash_kernels final : attention_library {
    const char *name() const override
    {
        return "ptrain's flash kernels";
    }

    pt_status plan(std::unique_ptr<attention_plan> *out, const pt_op &op, pt_error *err) override
    {
        const pt_attention_op &a = op.attention;
        /* The running maximum is taken before the scale is applied. */
        if (!(a.scale > 0))
            return pt_fail(err, PT_ERR_RUN, "they need a positive scale");
        *out = a.q.dtype == PT_F16 ? plan_for<PT_F16>(a) : plan_for<PT_BF16>(a);
        return PT_OK;
    }
};

} // namespace

std::unique_ptr<attention_library> flash_library()
{
    return std::make_unique<flash_kernels>();
}

} // namespace pt
