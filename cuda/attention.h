/* Attention: cuDNN's where it takes the op and has been seen to agree with ours, otherwise ours. */
#pragma once

#include <memory>
#include <string>

#include "attention_library.h"

namespace pt
{

/* One a device, made and destroyed while that is current and idle. Attention runs on the main
 * stream alone. */
class attention
{
  public:
    explicit attention(const pt_cuda_options &options);
    attention(const pt_cuda_options &options, std::unique_ptr<attention_library> library);
    ~attention();

    pt_status prepare(const queue &q, const pt_op &op, pt_error *err);
    pt_status launch(const queue &q, const pt_op &op, pt_error *err);

  private:
    struct state;
    std::unique_ptr<state> own;
};

/* "9.19.0", or empty in a build without cuDNN and where it is not installed. */
std::string cudnn_version();

} // namespace pt
