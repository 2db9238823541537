/* Reads parts of our adapters' factors from a PEFT folder. */
#pragma once

#include "checkpoint/adapters/base.h"

typedef struct pt_peft_weights pt_peft_weights;

/* Opens peft.adapter_path for one thread. The arguments outlive the result, which is closed even
 * after a failure. */
pt_status pt_peft_weights_open(pt_peft_weights **out, const pt_config *config,
                               const pt_model *model, pt_error *err);
void pt_peft_weights_close(pt_peft_weights *weights);

/* False for the adapters of multi-token prediction. */
bool pt_peft_weights_has(const pt_peft_weights *weights, const pt_tensor *factor);

/* Writes a box of a factor without gaps. It reads no more than that from the disk, unless the
 * folder interleaves the factor with others. */
pt_status pt_peft_weights_read(pt_peft_weights *weights, const pt_tensor *factor, pt_box box,
                               float *values, pt_error *err);

/* Checks, for one of `n_shares` shares of the modules, that our factors lose nothing of the
 * folder's: what they hold once is repeated exactly, and what they lack is zero. An output layer
 * that is stored there must be that of `base`, unless that is NULL. */
pt_status pt_peft_weights_check(pt_peft_weights *weights, pt_base *base, int share, int n_shares,
                                pt_error *err);
