/* Whether two devices' memories agree after the same op. */
#pragma once

#include "device/op.h"

/* `op` has run on `want`, and its twin on what `got` is a copy of. If they differ by no more than
 * rounding, makes `got` equal to `want`. Otherwise fails, naming the first element that is off. */
pt_status pt_difference_settle(const pt_op *op, void *got, const void *want, int64_t bytes,
                               pt_error *err);
