/* Reads parts of our tensors from the safetensors files of a Hugging Face folder. */
#pragma once

#include "base/error.h"
#include "config/config.h"
#include "layout/tensor.h"

typedef struct pt_hf_weights pt_hf_weights;

/* Reads the headers of checkpoint.pretrained_checkpoint and matches them with the tensor table. A
 * missing, extra or misshapen tensor is an error that names it. The arguments outlive the result,
 * which any number of threads may read at once. */
pt_status pt_hf_weights_open(pt_hf_weights **out, const pt_config *config, const pt_tensor *tensors,
                             int n_tensors, pt_error *err);
void pt_hf_weights_close(pt_hf_weights *weights);

/* False for a layer of multi-token prediction that the folder lacks, and that starts from the seed.
 * Such a tensor cannot be read. */
bool pt_hf_weights_has(const pt_hf_weights *weights, int tensor);

/* Reads flat elements [first, first + count) of tensors[tensor] into host memory, and little more
 * than those from the disk. Fails if a tied model also stores a head that differs in this range.
 * The new rows of a grown vocabulary cannot be read. */
pt_status pt_hf_weights_read(const pt_hf_weights *weights, int tensor, int64_t first, int64_t count,
                             float *values, pt_error *err);
