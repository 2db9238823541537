/* A library of attention on tensor cores, as attention.cc sees it: cuDNN, our flash kernels, or a
 * fake in tests. It is given only bf16 or fp16 ops whose rows and heads start at multiples of
 * `library_alignment`. Nothing here throws. */
#pragma once

#include <memory>

#include "context.h"

namespace pt
{

constexpr int64_t library_alignment = 16; /* In bytes. */

/* Context parallelism cuts log_sum_exp into chunks of n_queries floats, so a library can count on
 * its alignment only at some lengths. */
inline bool has_aligned_statistics(const pt_attention_op &op)
{
    return op.n_queries * sizeof(float) % library_alignment == 0;
}

/* The forward or the backward pass, for one type and set of shapes, strides, masks and scale. */
struct attention_plan {
    virtual ~attention_plan() = default;

    /* The memory that the plan needs beside the op's own workspace. */
    virtual int64_t workspace_bytes() const = 0;

    /* Whether it also runs other counts and lengths of sequences, with any window and strides. */
    virtual bool takes_any_length() const
    {
        return false;
    }

    /* Only queues work, so it can be captured. The workspace may hold anything. */
    virtual pt_status run(const queue &q, const pt_op &op, void *workspace, pt_error *err) = 0;
};

/* A library outlives its plans. */
struct attention_library {
    virtual ~attention_library() = default;
    virtual const char *name() const = 0;

    /* Reads no pointer of the op's. Fails, with the reason, for an op that it does not take. */
    virtual pt_status plan(std::unique_ptr<attention_plan> *out, const pt_op &op,
                           pt_error *err) = 0;
};

/* cuDNN is not loaded before the first plan. Returns null in a build without it. */
std::unique_ptr<attention_library> cudnn_library(const cudaDeviceProp &gpu, bool repeatable);

std::unique_ptr<attention_library> flash_library(const cudaDeviceProp &gpu);

} // namespace pt
