/* Which kernels this processor can run. */
#pragma once

#include "device/cpu/isa.h"
#include "device/cpu/run.h"

/* Returns NULL if this processor lacks the instruction set. */
const pt_kernels *pt_processor_kernels(pt_isa isa);

/* Whether its `multiply_pairs` gives what its kernels do without it, on one small product. */
bool pt_processor_pairs_agree(const pt_runner *runner);

/* Gives `runner` the processor's bf16 products, if it has any and they pass a trial, and returns
 * what to add to the instruction set's name. */
const char *pt_processor_offer_pairs(pt_runner *runner);
