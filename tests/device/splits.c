/* Work that is cut into parts, or has masked rows, comes to what the whole would. */
#include <criterion/criterion.h>

#include "device/judge.h"
#include "device/reference.h"

enum { ROWS = 6, COLS = 150 };

static pt_matrix matrix(float values[ROWS][COLS])
{
    return pt_matrix_of(values, PT_F32, ROWS, COLS);
}

static void draw(pt_device *device, pt_matrix out, int64_t first)
{
    run_on(
        device,
        (pt_op){
            PT_OP_FILL,
            .fill = {.out = out, .mean = 0.1f, .std = 3, .key = 7, .first = first, .pitch = COLS}});
}

Test(splits, a_draw_has_the_same_bits_however_it_is_cut_and_on_any_instruction_set)
{
    pt_device *baseline = open_cpu(PT_ISA_BASELINE, 1), *best = open_cpu(PT_ISA_BEST, 1);
    float want[ROWS][COLS];
    draw(baseline, pt_matrix_of(want, PT_F32, 1, ROWS * COLS), 0);
    for (int64_t cut = 0; cut <= COLS; cut++) {
        float got[ROWS][COLS] = {0};
        draw(best, pt_matrix_cols(matrix(got), 0, cut), 0);
        draw(best, pt_matrix_cols(matrix(got), cut, COLS - cut), cut);
        cr_assert_arr_eq(got, want, sizeof want, "cut at %d", (int)cut);
    }
    best->api->close(best);
    baseline->api->close(baseline);
}

/* Uneven parts, one of them empty, with labels at their edges. */
enum { N_PARTS = 4, MASKED_ROW = 2 };
static const int64_t edges[N_PARTS + 1] = {0, 37, 37, 38, COLS};
static const int32_t labels[ROWS] = {0, 36, -1, 37, 38, COLS - 1};
static const float weight = 0.5f;

static pt_matrix part_of(pt_matrix logits, int part)
{
    return pt_matrix_cols(logits, edges[part], edges[part + 1] - edges[part]);
}

static void split_loss(pt_device *device, pt_matrix logits, pt_loss_sums sums[N_PARTS])
{
    float stats[N_PARTS * ROWS * 2];
    for (int part = 0; part < N_PARTS; part++) {
        pt_logit_stats_op op = {part_of(logits, part), .stats = stats + part * ROWS * 2};
        run_on(device, (pt_op){PT_OP_LOGIT_STATS, .logit_stats = op});
    }
    for (int part = 0; part < N_PARTS; part++) {
        pt_cross_entropy_op op = {part_of(logits, part), labels, &sums[part],       &weight, true,
                                  edges[part],           stats,  .n_parts = N_PARTS};
        run_on(device, (pt_op){PT_OP_CROSS_ENTROPY, .cross_entropy = op});
    }
}

Test(splits, the_parts_of_a_vocabulary_give_the_loss_and_gradient_of_the_whole)
{
    pt_device *device = open_cpu(PT_ISA_BEST, 1);
    float got[ROWS][COLS], want[ROWS][COLS];
    draw(device, matrix(want), 0);
    want[0][COLS - 1] = 500; /* Its exponential would overflow against another part's maximum. */
    memcpy(got, want, sizeof want);
    pt_loss_sums sums[N_PARTS] = {0}, whole = {0};
    split_loss(device, matrix(got), sums);
    reference_run(&(pt_op){PT_OP_CROSS_ENTROPY, .cross_entropy = {matrix(want), labels, &whole,
                                                                  &weight, .backward = true}});

    expect_close(matrix(got), matrix(want), 2e-6, "gradient");
    cr_expect_float_eq(sums[0].sum + sums[1].sum + sums[2].sum + sums[3].sum, whole.sum, 2e-6);
    const double counts[N_PARTS] = {2, 0, 1, 2};
    for (int part = 0; part < N_PARTS; part++)
        cr_expect_eq(sums[part].n_targets, counts[part]);
    device->api->close(device);
}

Test(splits, a_logit_that_is_not_finite_reaches_the_part_with_the_label_unless_it_is_masked)
{
    pt_device *device = open_cpu(PT_ISA_BEST, 1);
    const float poisons[] = {NAN, INFINITY, -INFINITY}, zeros[COLS] = {0};
    for (int i = 0; i < 3 * COLS; i++) {
        float logits[ROWS][COLS] = {0};
        logits[0][i / 3] = logits[MASKED_ROW][i / 3] = poisons[i % 3];
        pt_loss_sums sums[N_PARTS] = {0};
        split_loss(device, matrix(logits), sums);
        for (int part = 0; part < N_PARTS; part++)
            cr_assert_eq(!isfinite(sums[part].sum), part == 0, "%g in column %d", poisons[i % 3],
                         i / 3);
        cr_assert_arr_eq(logits[MASKED_ROW], zeros, sizeof zeros);
    }
    device->api->close(device);
}

/* Runs `kind` on each half of the columns. `sums` has a column for each. */
static void norm_halves(pt_device *device, pt_op_kind kind, pt_norm_op whole, float sums[ROWS][2])
{
    enum { HALF = COLS / 2 };
    for (int half = 0; half < 2; half++) {
        pt_norm_op op = whole;
        pt_matrix *cut[] = {&op.y, &op.x, &op.gain, &op.dy, &op.dx};
        for (int i = 0; i < PT_LENGTH(cut); i++)
            *cut[i] = pt_matrix_cols(*cut[i], half * HALF, HALF);
        op.sums = pt_matrix_cols(pt_matrix_of(sums, PT_F32, ROWS, 2), half, 1);
        op.whole_width = COLS;
        run_on(device, (pt_op){kind, .norm = op});
    }
    /* What an all-reduce would do. */
    for (int row = 0; row < ROWS; row++)
        sums[row][0] = sums[row][1] = sums[row][0] + sums[row][1];
}

Test(splits, the_halves_of_an_rms_norm_give_the_result_and_gradient_of_the_whole)
{
    pt_device *device = open_cpu(PT_ISA_BEST, 1);
    float x[ROWS][COLS], dy[ROWS][COLS], y[2][ROWS][COLS], dx[2][ROWS][COLS];
    float gain[COLS], stats[ROWS][2], sums[ROWS][2];
    pt_norm_op op = {.y = matrix(y[0]),
                     .x = matrix(x),
                     .gain = pt_matrix_of(gain, PT_F32, 1, COLS),
                     .stats = stats[0],
                     .epsilon = 0.5f,
                     .gain_offset = 1,
                     .dy = matrix(dy),
                     .dx = matrix(dx[0])};
    draw(device, op.x, 0);
    draw(device, op.dy, 1000);
    draw(device, op.gain, 2000);
    const pt_op_kind steps[] = {PT_OP_NORM_SUMS, PT_OP_NORM, PT_OP_NORM_SUMS_BACKWARD,
                                PT_OP_NORM_BACKWARD};
    for (int i = 0; i < PT_LENGTH(steps); i++)
        norm_halves(device, steps[i], op, sums);

    op.y = matrix(y[1]);
    op.dx = matrix(dx[1]);
    reference_run(&(pt_op){PT_OP_NORM, .norm = op});
    reference_run(&(pt_op){PT_OP_NORM_BACKWARD, .norm = op});
    expect_close(matrix(y[0]), op.y, 2e-6, "y");
    expect_close(matrix(dx[0]), op.dx, 2e-6, "dx");
    device->api->close(device);
}

Test(splits, a_decision_corrects_the_gradient_to_the_targets_that_were_counted)
{
    const struct {
        double planned_targets, n_targets, clip_norm, grad_norm, clip_factor;
    } steps[] = {
        {0, 16, 0, 3, 1},    {64, 64, 0, 3, 1},  {64, 16, 0, 12, 4},
        {64, 16, 20, 12, 4}, {64, 16, 6, 12, 2}, {64, 0, 0, 192, 64},
    };
    pt_device *device = open_cpu(PT_ISA_BEST, 1);
    for (int i = 0; i < PT_LENGTH(steps); i++) {
        pt_step_state state = {.totals = {{2, steps[i].n_targets}, .grad_squares = 9},
                               .scaler.scale = 1};
        pt_decide_op op = {&state,
                           &(pt_rate_window){0},
                           {steps[i].clip_norm, .planned_targets = steps[i].planned_targets}};
        run_on(device, (pt_op){PT_OP_DECIDE, .decide = op});
        cr_expect_eq(state.grad_norm, steps[i].grad_norm, "step %d", i);
        cr_expect_float_eq(state.clip_factor, steps[i].clip_factor, 1e-6, "step %d", i);
        cr_expect_not(state.skipped);
    }
    device->api->close(device);
}
