/* Whether two devices' memories agree after the same op. */
#pragma once

#include "device/op.h"

/* `want` is the CPU's memory after `op`, and `got` is a copy of the tested device's after the same
 * op. If they differ only by rounding, this makes `got` equal to `want`. Otherwise it fails, naming
 * the first element that is off. */
pt_status pt_difference_settle(const pt_op *op, void *got, const void *want, int64_t bytes,
                               pt_error *err);
