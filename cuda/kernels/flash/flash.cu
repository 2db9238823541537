/* Flash attention on tensor cores: the tiling for each width of head, and the library that they
 * make. */
#include "attention_library.h"
#include "kernels/flash/backward.cuh"
#include "kernels/flash/forward.cuh"
#include "kernels/kernels.h"

namespace pt
{
namespace
{

using namespace flash;

/* These tilings are the fastest on an H100 of those within 99 KiB, the least shared memory that a
 * card gives a block. blocks.cuh explains their parameters. */
template <pt_dtype Type> struct up_to_64 {
    using forward = tiling<Type, 64, 64, 64, 64, 4>;
    using queries = forward;
    using keys = tiling<Type, 64, 64, 64, 64, 3>;
};

template <pt_dtype Type> struct up_to_128 {
    using forward = tiling<Type, 128, 128, 128, 64, 2>;
    using queries = tiling<Type, 128, 128, 64, 64, 2>;
    using keys = queries;
};

template <pt_dtype Type> struct latent {
    using forward = tiling<Type, 192, 128, 64, 32, 2>;
    using queries = forward;
    using keys = forward;
};

/* The widest heads need short steps to fit in 99 KiB, so a card with more room takes longer
 * ones. */
template <pt_dtype Type, int Step> struct up_to_256 {
    using forward = tiling<Type, 256, 256, 64, 32, 2>;
    using queries = tiling<Type, 256, 256, 64, Step, 1>;
    using keys = queries;
};

template <typename Forward, typename Queries, typename Keys>
cudaError_t launch_pass(const queue &q, const pt_op &op)
{
    return op.kind == PT_OP_ATTENTION ? launch_forward<Forward>(q, problem_of(op.attention))
                                      : launch_backward<Queries, Keys>(q, backward_problem_of(op));
}

template <typename Tilings> struct flash_plan final : attention_plan {
    int64_t workspace_bytes() const override
    {
        return 0;
    }

    bool takes_any_length() const override
    {
        return true;
    }

    pt_status run(const queue &q, const pt_op &op, void *, pt_error *err) override
    {
        using forward = typename Tilings::forward;
        using queries = typename Tilings::queries;
        using keys = typename Tilings::keys;
        cudaError_t error =
            needs_extras(op.attention)
                ? launch_pass<with_extras<forward>, with_extras<queries>, with_extras<keys>>(q, op)
                : launch_pass<forward, queries, keys>(q, op);
        if (error != cudaSuccess)
            return pt_fail(err, PT_ERR_RUN, "launching them: %s", cudaGetErrorString(error));
        return PT_OK;
    }
};

template <pt_dtype Type>
std::unique_ptr<attention_plan> plan_for(const pt_attention_op &op, size_t shared_bytes)
{
    int64_t widest = pt_max(op.head_width, op.value_width);
    if (widest <= 64)
        return std::make_unique<flash_plan<up_to_64<Type>>>();
    if (widest <= 128)
        return std::make_unique<flash_plan<up_to_128<Type>>>();
    if (op.head_width <= 192 && op.value_width <= 128)
        return std::make_unique<flash_plan<latent<Type>>>();
    if (sizeof(keys_shared<typename up_to_256<Type, 64>::keys>) <= shared_bytes)
        return std::make_unique<flash_plan<up_to_256<Type, 64>>>();
    return std::make_unique<flash_plan<up_to_256<Type, 16>>>();
}

struct flash_kernels final : attention_library {
    size_t shared_bytes;

    explicit flash_kernels(const cudaDeviceProp &gpu) : shared_bytes(gpu.sharedMemPerBlockOptin)
    {
    }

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
        *out = a.q.dtype == PT_F16 ? plan_for<PT_F16>(a, shared_bytes)
                                   : plan_for<PT_BF16>(a, shared_bytes);
        return PT_OK;
    }
};

} // namespace

std::unique_ptr<attention_library> flash_library(const cudaDeviceProp &gpu)
{
    return std::make_unique<flash_kernels>(gpu);
}

} // namespace pt
