/* Which linear layers get LoRA adapters, and the adapters' rows of the tensor table. */
#pragma once

#include "model/blocks.h"

/* Declares the adapters that the `peft` section asks for on the layer `name`, whose weight is
 * declared already, and enters them in `rows`. */
void pt_declare_adapters(pt_declaration *d, const char *name, pt_linear_role role,
                         pt_param_rows *rows);
