/* cuDNN's fused flash attention, through NVIDIA's cudnn-frontend. The library is loaded on first
 * use, so the plug-in runs where it is not installed. */
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <dlfcn.h>
#include <limits.h>

#include "attention.h"
#include "attention_library.h"

/* The frontend looks cuDNN's functions up here. Written once. */
void *cudnn_frontend::cudnn_dlhandle;

namespace pt
{
namespace
{

namespace fe = cudnn_frontend;
using tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

/* Loads cuDNN. Returns the reason for a failure, or an empty string. */
std::string load_cudnn()
{
    void *library = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_LOCAL);
    char folder[PATH_MAX];
    if (!library || dlinfo(library, RTLD_DI_ORIGIN, folder) != 0)
        return dlerror();
    /* That library only forwards to this one, and aborts the process if it is missing. */
    std::string beside = std::string(folder) + "/libcudnn_graph.so.9";
    if (!dlopen(beside.c_str(), RTLD_LAZY) && !dlopen("libcudnn_graph.so.9", RTLD_LAZY))
        return dlerror();
    fe::cudnn_dlhandle = library;
    return "";
}

const std::string &load_failure()
{
    static const std::string failure = load_cudnn();
    return failure;
}

pt_status checked(cudnnStatus_t status, const char *call, pt_error *err)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return PT_OK;
    return pt_fail(err, PT_ERR_RUN, "%s: %s", call, fe::detail::get_error_string(status));
}

pt_status checked(fe::error_t status, const char *what, pt_error *err)
{
    if (status.is_good())
        return PT_OK;
    return pt_fail(err, PT_ERR_RUN, "cuDNN %s %s: %s", cudnn_version().c_str(), what,
                   status.get_message().c_str());
}

enum uid : int64_t { Q = 1, K, V, OUT, STATS, DOUT, DQ, DK, DV };

fe::DataType_t type_of(const pt_matrix &m)
{
    return m.dtype == PT_F16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

/* Describes an op's operands to a graph. cuDNN's axes are sequence, head, position and column. */
struct describer {
    fe::graph::Graph &graph;
    const pt_attention_op &op;
    bool repeatable;

    void shape(fe::graph::Tensor_attributes &t, uid id, const pt_matrix &m) const
    {
        int64_t n_sequences = op.q.rows / op.n_queries, length = m.rows / n_sequences;
        bool like_values = id == V || id == OUT || id == DV || id == DOUT;
        int64_t width = like_values ? op.value_width : op.head_width;
        t.set_uid(id)
            .set_data_type(type_of(m))
            .set_alignment(library_alignment)
            .set_dim({n_sequences, m.cols / width, length, width})
            .set_stride({length * m.stride, width, m.stride, 1});
    }

    /* cuDNN's "stats" are the natural logarithm of the sum of the scaled scores' exponentials. */
    void shape_stats(fe::graph::Tensor_attributes &t) const
    {
        int64_t n_heads = op.q.cols / op.head_width;
        t.set_uid(STATS)
            .set_data_type(fe::DataType_t::FLOAT)
            .set_alignment(library_alignment)
            .set_dim({op.q.rows / op.n_queries, n_heads, op.n_queries, 1})
            .set_stride({n_heads * op.n_queries, op.n_queries, 1, 1});
    }

    tensor input(uid id, const char *name, const pt_matrix &m) const
    {
        fe::graph::Tensor_attributes t;
        shape(t.set_name(name), id, m);
        return graph.tensor(t);
    }

    /* Both alignments mean the same on a square, where cuDNN puts fewer conditions on the top left.
     * Its left bound counts the query's own key, as our window does. */
    template <typename Options> Options masked(Options options) const
    {
        options.set_attn_scale(op.scale)
            .set_diagonal_alignment(op.n_queries < op.n_keys ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                                                             : fe::DiagonalAlignment_t::TOP_LEFT)
            .set_diagonal_band_right_bound(0);
        if (pt_attention_is_confined(&op))
            options.set_diagonal_band_left_bound(static_cast<int>(op.window));
        return options;
    }

    void forward() const
    {
        auto options =
            masked(fe::graph::SDPA_attributes().set_name("attention").set_generate_stats(true));
        auto [out, stats] =
            graph.sdpa(input(Q, "q", op.q), input(K, "k", op.k), input(V, "v", op.v), options);
        shape(out->set_output(true), OUT, op.out);
        shape_stats(stats->set_output(true));
    }

    void backward() const
    {
        auto options = masked(fe::graph::SDPA_backward_attributes()
                                  .set_name("attention_backward")
                                  .set_deterministic_algorithm(repeatable));
        fe::graph::Tensor_attributes stats;
        shape_stats(stats.set_name("stats"));
        auto [dq, dk, dv] = graph.sdpa_backward(
            input(Q, "q", op.q), input(K, "k", op.k), input(V, "v", op.v),
            input(OUT, "out", op.out), input(DOUT, "dout", op.dout), graph.tensor(stats), options);
        shape(dq->set_output(true), DQ, op.dq);
        shape(dk->set_output(true), DK, op.dk);
        shape(dv->set_output(true), DV, op.dv);
    }
};

struct cudnn_plan final : attention_plan {
    cudnnHandle_t handle = nullptr;
    bool backward = false;
    fe::graph::Graph graph;
    int64_t bytes = 0;

    pt_status build(const pt_attention_op &op, bool repeatable, pt_error *err)
    {
        graph.set_io_data_type(type_of(op.q))
            .set_intermediate_data_type(fe::DataType_t::FLOAT)
            .set_compute_data_type(fe::DataType_t::FLOAT);
        describer operands = {.graph = graph, .op = op, .repeatable = repeatable};
        backward ? operands.backward() : operands.forward();
        /* We take the heuristics' first choice, since timing candidates would make reruns
         * differ. */
        PT_TRY(checked(graph.build(handle, {fe::HeurMode_t::A}), "does not take it", err));
        return checked(graph.get_workspace_size(bytes), "gives no workspace size", err);
    }

    int64_t workspace_bytes() const override
    {
        return bytes;
    }

    pt_status run(const queue &q, const pt_op &whole, void *workspace, pt_error *err) override
    try {
        const pt_attention_op &op = whole.attention;
        std::unordered_map<int64_t, void *> addresses = {{Q, op.q.data},
                                                         {K, op.k.data},
                                                         {V, op.v.data},
                                                         {OUT, op.out.data},
                                                         {STATS, op.log_sum_exp}};
        if (backward)
            addresses.insert(
                {{DOUT, op.dout.data}, {DQ, op.dq.data}, {DK, op.dk.data}, {DV, op.dv.data}});
        PT_TRY(checked(fe::detail::set_stream(handle, q.stream), "cudnnSetStream", err));
        return checked(graph.execute(handle, addresses, workspace), "failed in attention", err);
    } catch (const std::exception &e) {
        return pt_fail(err, PT_ERR_RUN, "cuDNN failed in attention: %s", e.what());
    }
};

struct cudnn final : attention_library {
    cudnnHandle_t handle = nullptr;
    bool is_hopper, repeatable;

    cudnn(const cudaDeviceProp &gpu, bool repeats) : is_hopper(gpu.major == 9), repeatable(repeats)
    {
    }

    ~cudnn() override
    {
        try {
            if (handle)
                fe::detail::destroy_handle(handle);
        } catch (const std::exception &) { /* The library has no cudnnDestroy. */
        }
    }

    const char *name() const override
    {
        return "cuDNN";
    }

    pt_status open(pt_error *err)
    {
        if (!load_failure().empty())
            return pt_fail(err, PT_ERR_RUN, "%s. Install cuDNN 9, or add it to LD_LIBRARY_PATH",
                           load_failure().c_str());
        cudnnHandle_t made = nullptr;
        PT_TRY(checked(fe::detail::create_handle(&made), "cudnnCreate", err));
        handle = made;
        return PT_OK;
    }

    pt_status plan(std::unique_ptr<attention_plan> *out, const pt_op &op, pt_error *err) override
    try {
        if (!pt_attention_suits_cudnn(&op.attention))
            return pt_fail(err, PT_ERR_RUN, "it is given no document masks, dropout or cap");
        if (!has_aligned_statistics(op.attention))
            return pt_fail(err, PT_ERR_RUN, "it needs a number of queries that is a multiple of 4");
        if (op.kind == PT_OP_ATTENTION_BACKWARD && is_hopper &&
            (repeatable || op.attention.head_width <= 64))
            return pt_fail(err, PT_ERR_RUN, "our flash kernels are faster at this backward pass");
        if (!handle)
            PT_TRY(open(err));
        auto made = std::make_unique<cudnn_plan>();
        made->handle = handle;
        made->backward = op.kind == PT_OP_ATTENTION_BACKWARD;
        /* The frontend would copy lengths from a temporary on the host, which cannot be captured.
         */
        if (made->backward && op.attention.n_keys % 128 != 0 &&
            fe::detail::get_backend_version() <= 91500)
            return pt_fail(err, PT_ERR_RUN,
                           "cuDNN %s needs a number of keys that is a multiple of 128. Install "
                           "9.16 or later",
                           cudnn_version().c_str());
        PT_TRY(made->build(op.attention, repeatable, err));
        if (repeatable && made->bytes > PT_MOST_CUDNN_BYTES)
            return pt_fail(err, PT_ERR_RUN, "its repeatable pass would store every score");
        *out = std::move(made);
        return PT_OK;
    } catch (const std::exception &e) {
        return pt_fail(err, PT_ERR_RUN, "cuDNN failed to plan it: %s", e.what());
    }
};

} // namespace

std::unique_ptr<attention_library> cudnn_library(const cudaDeviceProp &gpu, bool repeatable)
{
    return std::make_unique<cudnn>(gpu, repeatable);
}

std::string cudnn_version()
try {
    if (!load_failure().empty())
        return "";
    size_t version = fe::detail::get_backend_version();
    return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
           std::to_string(version % 100);
} catch (const std::exception &) {
    return "";
}

} // namespace pt
