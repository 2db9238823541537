/* Which kernel runs which op. */
#include "device/cpu/kernels/kernels.h"

const pt_kernels KERNEL(table) = {
    ISA_NAME,
    {
        [PT_OP_FILL] = KERNEL(fill_constant),
        [PT_OP_COPY] = KERNEL(copy),
        [PT_OP_MATMUL] = KERNEL(matmul),
        [PT_OP_COLUMN_SUM] = KERNEL(column_sum),
        [PT_OP_EMBED] = KERNEL(embed),
        [PT_OP_EMBED_BACKWARD] = KERNEL(embed_backward),
        [PT_OP_NORM] = KERNEL(norm),
        [PT_OP_NORM_BACKWARD] = KERNEL(norm_backward),
        [PT_OP_ROPE] = KERNEL(rope),
        [PT_OP_ATTENTION] = KERNEL(attention),
        [PT_OP_ATTENTION_BACKWARD] = KERNEL(attention_backward),
        [PT_OP_ACTIVATION] = KERNEL(activation),
        [PT_OP_ACTIVATION_BACKWARD] = KERNEL(activation_backward),
        [PT_OP_DROPOUT] = KERNEL(dropout),
        [PT_OP_LOGIT_STATS] = KERNEL(logit_stats),
        [PT_OP_CROSS_ENTROPY] = KERNEL(cross_entropy),
        [PT_OP_ROUTE] = KERNEL(route),
        [PT_OP_ROUTE_BACKWARD] = KERNEL(route_backward),
        [PT_OP_SORT] = KERNEL(sort),
        [PT_OP_BALANCE] = KERNEL(balance),
        [PT_OP_SUM_SQUARES] = KERNEL(sum_squares),
        [PT_OP_UPDATE] = KERNEL(update),
    },
};
