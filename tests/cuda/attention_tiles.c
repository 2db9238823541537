/* The tiled attention kernels at the widths of real models, whose aligned heads take other paths
 * than the ops' odd cases do. */
#include "cuda/on_gpus.h"
#include "support/files.h"

static const struct {
    int64_t length, width;
} shapes[] = {{129, 64}, {70, 128}, {65, 132}, {66, 256}, {65, 260}};

/* Two query heads and their one head of keys and values, side by side. */
static void split(pt_matrix fused, pt_matrix *q, pt_matrix *k, pt_matrix *v)
{
    int64_t width = fused.cols / 4;
    *q = pt_matrix_cols(fused, 0, 2 * width);
    *k = pt_matrix_cols(fused, 2 * width, width);
    *v = pt_matrix_cols(fused, 3 * width, width);
}

static void start_aligned(trial *t)
{
    t->aligned = true;
}

static trial trial_of(int64_t length, int64_t width, type_mix types)
{
    trial t = trial_build(&(op_case){"tiles", start_aligned, 1}, width, types, false);
    pt_dtype dtype = trial_type(&t);
    pt_attention_op op = {.seq_length = length, .head_width = width, .scale = 3 / sqrtf(width)};
    split(trial_input(&t, dtype, length, 4 * width), &op.q, &op.k, &op.v);
    split(trial_output(&t, dtype, length, 4 * width), &op.dq, &op.dk, &op.dv);
    op.dout = trial_input(&t, dtype, length, 2 * width);
    op.out = trial_output(&t, dtype, length, 2 * width);
    op.log_sum_exp = trial_output(&t, PT_F32, 1, 2 * length).data;
    t.ops[t.n_ops++] = (pt_op){PT_OP_ATTENTION, .attention = op};
    t.ops[t.n_ops++] = (pt_op){PT_OP_ATTENTION_BACKWARD, .attention = op};
    return t;
}

Test(attention_tiles, aligned_heads_of_one_to_five_tiles_match_the_reference)
{
    for (int i = 0; i < PT_LENGTH(shapes); i++)
        for (type_mix types = ALL_F32; types <= ALL_BF16; types++) {
            trial t = trial_of(shapes[i].length, shapes[i].width, types);
            check_on_gpus(&t, text_of("shape %d, types %d", i, types));
            trial_free(&t);
        }
}
