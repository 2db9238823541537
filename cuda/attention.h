/* Attention: on tensor cores, by the first library that takes the op and has been seen to agree
 * with our plain kernels, and otherwise by those. */
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "attention_library.h"

namespace pt
{

/* The libraries are tried in this order. */
using attention_libraries = std::vector<std::unique_ptr<attention_library>>;

/* Each device has one, made and destroyed while that is current and idle. Attention runs on the
 * main stream alone. */
class attention
{
  public:
    attention(const pt_cuda_options &options, const cudaDeviceProp &gpu);
    attention(const pt_cuda_options &options, attention_libraries libraries);
    ~attention();

    pt_status prepare(const queue &q, const pt_op &op, pt_error *err);
    pt_status launch(const queue &q, const pt_op &op, pt_error *err);

  private:
    struct state;
    std::unique_ptr<state> own;
};

/* Returns text such as "9.19.0", which is empty if cuDNN is not built in or not installed. */
std::string cudnn_version();

} // namespace pt
