/* Chooses, for each shape of attention, among the libraries' plans and our plain kernels. */
#include "attention.h"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <set>
#include <tuple>

#include "attention_trial.h"
#include "kernels/kernels.h"

namespace pt
{
namespace
{

using operands = std::array<pt_matrix *, 8>;

operands operands_of(pt_attention_op &a)
{
    return {&a.q, &a.k, &a.v, &a.out, &a.dout, &a.dq, &a.dk, &a.dv};
}

/* Clears what must not tell shapes apart: a forward op's stale gradients, and a window that hides
 * nothing. */
pt_op without_unused(pt_op op)
{
    pt_attention_op &a = op.attention;
    if (op.kind == PT_OP_ATTENTION)
        a.dout = a.dq = a.dk = a.dv = pt_matrix{};
    if (a.window >= a.n_keys)
        a.window = 0;
    return op;
}

/* What stays the same from one packed microbatch to the next. */
using variety = std::tuple<std::array<int64_t, 8>, float, float, float>;

variety variety_of(const pt_op &op)
{
    const pt_attention_op &a = op.attention;
    return {{op.kind, a.q.dtype, a.q.cols, a.k.cols, a.head_width, a.value_width, a.has_documents,
             a.mask_by_document},
            a.scale,
            a.mask.rate,
            a.cap};
}

/* A shape is all that a plan depends on, which leaves out dropout's seed. */
using shape = std::pair<variety, std::array<int64_t, 12>>;

shape shape_of(pt_op op)
{
    pt_attention_op &a = op.attention;
    std::array<int64_t, 12> sizes = {a.q.rows, a.n_queries, a.n_keys, a.window};
    auto stride = sizes.rbegin();
    for (pt_matrix *m : operands_of(a))
        *stride++ = m->stride;
    return {variety_of(op), sizes};
}

/* Where each query sees only itself, dq and dk are exactly 0, and a trial has nothing to measure an
 * error against. */
bool is_trivial(const pt_attention_op &a)
{
    return a.q.rows == 0 || a.n_keys == 1 || a.window == 1;
}

bool takes_plain_kernels(const pt_attention_op &a, const pt_cuda_options &options)
{
    return options.plain_attention ||
           !pt_attention_suits_tensor_cores(a.q.dtype, a.head_width, a.value_width);
}

bool is_aligned(pt_attention_op a)
{
    uintptr_t offsets = has_aligned_statistics(a) ? reinterpret_cast<uintptr_t>(a.log_sum_exp) : 0;
    for (pt_matrix *m : operands_of(a))
        offsets |= reinterpret_cast<uintptr_t>(m->data) | m->stride * pt_dtype_bytes(a.q.dtype);
    return offsets % library_alignment == 0;
}

/* A workspace is never moved or freed while a plan holds it, since a captured graph may hold it
 * too. */
struct workspace {
    std::shared_ptr<void> memory;
    int64_t bytes = -1;
};

struct choice {
    std::unique_ptr<attention_plan> plan;
    workspace scratch;
};

attention_libraries libraries_for(const pt_cuda_options &options, const cudaDeviceProp &gpu)
{
    attention_libraries libraries;
    if (auto cudnn = options.without_cudnn ? nullptr : cudnn_library(gpu, !options.may_not_repeat))
        libraries.push_back(std::move(cudnn));
    libraries.push_back(flash_library(gpu));
    return libraries;
}

} // namespace

struct attention::state {
    pt_cuda_options options;
    attention_libraries libraries;
    std::map<shape, choice> choices; /* A choice has no plan where the plain kernels were chosen. */
    std::map<variety, const choice *> for_any_length; /* These serve the shapes never prepared. */
    workspace largest;
    std::set<std::string> warnings_given;

    void warn(const pt_op &op, const std::string &verdict)
    {
        const pt_attention_op &a = op.attention;
        if (warnings_given.insert(verdict).second)
            fprintf(stderr,
                    "warning: GPU %d, attention (%s pass, %" PRId64 " x %" PRId64
                    " queries, %" PRId64 " keys, %" PRId64 " heads of %" PRId64 "): %s\n",
                    options.gpu, op.kind == PT_OP_ATTENTION ? "forward" : "backward",
                    a.q.rows / a.n_queries, a.n_queries, a.n_keys, a.q.cols / a.head_width,
                    a.head_width, verdict.c_str());
    }

    /* Sets `objection` if the plan cannot be used. */
    pt_status try_out(choice &candidate, const queue &q, const pt_op &op, pt_error *objection,
                      pt_error *err) const
    {
        int64_t bytes = candidate.plan->workspace_bytes();
        candidate.scratch =
            bytes <= largest.bytes
                ? largest
                : workspace{.memory = allocate_for_attention(bytes), .bytes = bytes};
        if (candidate.scratch.memory)
            return try_attention_plan(q, op, *candidate.plan, candidate.scratch.memory.get(),
                                      !options.may_not_repeat, objection, err);
        pt_error_set(objection,
                     "it needs a workspace of %.1f MiB of GPU memory, which are not free. Lower "
                     "train.micro_batch_size or the sequence length",
                     bytes / 0x1p20);
        return PT_OK;
    }

    /* A library may decline in silence while another is left. One that fails its trial is named on
     * every rank, since the fault may lie in that rank's GPU. */
    pt_status choose(choice &out, const queue &q, const pt_op &op, pt_error *err)
    {
        for (auto &library : libraries) {
            choice candidate;
            pt_error objection = {};
            bool is_last = library == libraries.back();
            bool declined = library->plan(&candidate.plan, op, &objection) != PT_OK;
            if (!declined)
                PT_TRY(try_out(candidate, q, op, &objection, err));
            if (!objection.message[0]) {
                largest = candidate.scratch;
                out = std::move(candidate);
                if (out.plan->takes_any_length())
                    for_any_length.try_emplace(variety_of(op), &out);
                break;
            }
            if (!declined || (is_last && !options.quiet))
                warn(op, std::string(is_last ? "SLOW ATTENTION, without " : "NOT USING ") +
                             library->name() + ": " + objection.message);
        }
        return PT_OK;
    }

    const choice *look_up(const pt_op &op) const
    {
        if (auto tried = choices.find(shape_of(op)); tried != choices.end())
            return &tried->second;
        auto similar = for_any_length.find(variety_of(op));
        return similar == for_any_length.end() || is_trivial(op.attention) ? nullptr
                                                                           : similar->second;
    }

    const choice *choice_for(const pt_op &op)
    {
        const choice *found = look_up(op);
        if (!found || !found->plan)
            return nullptr;
        if (is_aligned(op.attention))
            return found;
        warn(op, "SLOW ATTENTION: an operand is not aligned to 16 bytes");
        return nullptr;
    }
};

attention::attention(const pt_cuda_options &options, const cudaDeviceProp &gpu)
    : attention(options, libraries_for(options, gpu))
{
}

attention::attention(const pt_cuda_options &options, attention_libraries libraries)
    : own(new state{.options = options, .libraries = std::move(libraries)})
{
}

attention::~attention() = default;

pt_status attention::prepare(const queue &q, const pt_op &op, pt_error *err)
try {
    pt_op used = without_unused(op);
    if (takes_plain_kernels(used.attention, own->options) && !own->options.quiet &&
        used.attention.n_keys >= PT_COSTLY_ATTENTION_KEYS)
        own->warn(op, "SLOW ATTENTION: tensor cores need bf16 or fp16, head widths that are "
                      "multiples of 8 up to 256, and model.attention_backend=auto");
    if (takes_plain_kernels(used.attention, own->options) || is_trivial(used.attention))
        return PT_OK;
    auto [entry, is_new] = own->choices.try_emplace(shape_of(used));
    return is_new ? own->choose(entry->second, q, used, err) : PT_OK;
} catch (const std::exception &e) {
    return pt_fail(err, PT_ERR_RUN, "preparing attention: %s", e.what());
}

pt_status attention::launch(const queue &q, const pt_op &op, pt_error *err)
try {
    pt_op used = without_unused(op);
    if (const choice *chosen = own->choice_for(used))
        return chosen->plan->run(q, used, chosen->scratch.memory.get(), err);
    cudaError_t error =
        op.kind == PT_OP_ATTENTION ? tiled_attention(q, op) : tiled_attention_backward(q, op);
    if (error != cudaSuccess)
        return pt_fail(err, PT_ERR_RUN, "launching attention: %s", cudaGetErrorString(error));
    return PT_OK;
} catch (const std::exception &e) {
    return pt_fail(err, PT_ERR_RUN, "launching attention: %s", e.what());
}

} // namespace pt
