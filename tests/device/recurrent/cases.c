/* How to make a trial of each recurrent op. Lengths fall on, before and after the edges of tiles
 * and chunks, and documents start anywhere. */
#include "device/recurrent/cases.h"

#include "device/case_parts.h"

static pt_sequences some_sequences(trial *t, int64_t length, int64_t rows)
{
    pt_sequences sequences = {.length = length, .has_documents = trial_flip(t)};
    if (!sequences.has_documents)
        return sequences;
    int32_t *starts = trial_bytes(t, rows * 4);
    int64_t usual_length = trial_flip(t) ? 3 : length / 2 + 1;
    for (int64_t row = 0; row < rows; row++)
        starts[row] = row % length == 0 || trial_below(t, usual_length) == 0
                          ? (int32_t)(row % length)
                          : starts[row - 1];
    sequences.document_starts = starts;
    return sequences;
}

static pt_matrix input_gradient(trial *t, pt_matrix of)
{
    return of.rows ? gradient(t, of, output(t, of.rows, of.cols), false) : of;
}

/* A weight is frozen in one trial of four. */
static pt_matrix unless_frozen(trial *t, pt_matrix weight)
{
    return trial_below(t, 4) ? weight_gradient(t, weight) : (pt_matrix){0};
}

void convolve_case(trial *t)
{
    int64_t length = SIZE(t, 1, 2, 21, 64, 65, 131), rows = length * SIZE(t, 1, 2, 3);
    int64_t cols = SIZE(t, 1, 16, 33, 100), n_taps = SIZE(t, 1, 2, 4, 4, 5, PT_MOST_TAPS);
    pt_convolve_op op = {.sequences = some_sequences(t, length, rows)};
    op.x = rescaled(input(t, rows, cols), 2, 0);
    op.taps = input(t, cols, n_taps);
    op.bias = optional(t, 1, cols);
    op.y = output(t, rows, cols);
    launch(t, (pt_op){PT_OP_CONVOLVE, .convolve = op});

    op.dy = input(t, rows, cols);
    differentiates(t, op.y, op.dy);
    op.dx = input_gradient(t, op.x);
    op.dtaps = unless_frozen(t, op.taps);
    op.dbias = unless_frozen(t, op.bias);
    launch(t, (pt_op){PT_OP_CONVOLVE_BACKWARD, .convolve = op});
}

void gated_norm_case(trial *t)
{
    int64_t rows = SIZE(t, 1, 16, 17, 70), width = SIZE(t, 3, 16, 33, 128, 515);
    int64_t cols = width * SIZE(t, 1, 2, 3);
    pt_gated_norm_op op = {.width = width, .epsilon = 0.01f, .gate_first = trial_flip(t)};
    op.gain_offset = (float)trial_flip(t);
    op.x = input(t, rows, cols);
    op.gate = rescaled(input(t, rows, cols), 4, 0);
    op.gain = input(t, 1, trial_flip(t) ? width : cols);
    op.y = output(t, rows, cols);
    launch(t, (pt_op){PT_OP_GATED_NORM, .gated_norm = op});

    op.dy = input(t, rows, cols);
    differentiates(t, op.y, op.dy);
    if (trial_flip(t)) {
        op.dx = gradient(t, op.x, trial_changes(t, trial_flip(t) ? op.x : op.dy), false);
        op.dgate = gradient(t, op.gate, trial_changes(t, op.gate), false);
    } else {
        op.dx = input_gradient(t, op.x);
        op.dgate = input_gradient(t, op.gate);
    }
    op.dgain = unless_frozen(t, op.gain);
    launch(t, (pt_op){PT_OP_GATED_NORM_BACKWARD, .gated_norm = op});
}

static void build_scan(trial *t, scan_shape shape, pt_sequences sequences)
{
    int64_t rows = shape.n_sequences * shape.length, n_heads = shape.n_heads;
    pt_scan_op op = {
        .key_width = shape.key_width, .value_width = shape.value_width, .sequences = sequences};
    op.q = input(t, rows, shape.n_key_heads * op.key_width);
    /* Keys that lean one way make the delta rule's corrections large. */
    op.k = input(t, rows, op.q.cols);
    rescaled(op.k, 1, trial_flip(t) ? 0.5 : 0);
    op.v = input(t, rows, n_heads * op.value_width);
    op.dt = rescaled(input(t, rows, n_heads), 2, 0);
    op.dt_bias = rescaled(input(t, 1, n_heads), 1, -1);
    /* From heads that remember several chunks to those that forget in a token or two. */
    op.a_log = rescaled(input(t, 1, n_heads), 3, t->tiny ? 0 : -2.5);
    if (shape.delta_rule)
        op.beta = rescaled(input(t, rows, n_heads), 3, 0);
    op.skip = optional(t, 1, n_heads);
    op.out = output(t, rows, op.v.cols);
    int64_t n_floats = pt_scan_state_floats(&op);
    if (t->bytes % 16)
        trial_bytes(t, 8);
    op.states = trial_bytes(t, n_floats * 4);
    trial_changes(t, pt_matrix_of(op.states, PT_F32, 1, n_floats));
    launch(t, (pt_op){PT_OP_SCAN, .scan = op});

    op.dout = input(t, rows, op.v.cols);
    differentiates(t, op.out, op.dout);
    op.dq = input_gradient(t, op.q);
    op.dk = input_gradient(t, op.k);
    op.dv = input_gradient(t, op.v);
    op.ddt = input_gradient(t, op.dt);
    op.dbeta = input_gradient(t, op.beta);
    op.da_log = unless_frozen(t, op.a_log);
    op.ddt_bias = unless_frozen(t, op.dt_bias);
    op.dskip = unless_frozen(t, op.skip);
    launch(t, (pt_op){PT_OP_SCAN_BACKWARD, .scan = op});

    t->tolerance = 2e-5; /* A parameter's gradient has a term for every element of its head. */
    t->gpu_tolerance = op.v.dtype == PT_F32 ? 0 : 0x1p-12;
}

static void scan_case(trial *t, bool delta_rule)
{
    scan_shape shape = {.delta_rule = delta_rule, .length = SIZE(t, 1, 17, 64, 65, 128, 150, 200)};
    shape.n_sequences = 1 + trial_below(t, 2);
    shape.n_key_heads = 1 + trial_below(t, 2);
    shape.n_heads = shape.n_key_heads * (1 + trial_below(t, t->tiny ? 2 : 3));
    shape.key_width = SIZE(t, 3, 16, 24, 40);
    shape.value_width = SIZE(t, 1, 16, 20, 48);
    build_scan(t, shape, some_sequences(t, shape.length, shape.n_sequences * shape.length));
}

void delta_rule_case(trial *t)
{
    scan_case(t, true);
}

void mamba_case(trial *t)
{
    scan_case(t, false);
}

const scan_shape released_scans[] = {
    {true, 130, 1, .n_key_heads = 1, .n_heads = 2, .key_width = 128, .value_width = 128},
    {false, 130, 1, .n_key_heads = 1, .n_heads = 2, .key_width = 128, .value_width = 64},
    {false, 130, 1, .n_key_heads = 1, .n_heads = 1, .key_width = 256, .value_width = 80},
    {true, 66, 1, .n_key_heads = 1, .n_heads = 1, .key_width = PT_WIDEST_SCAN,
     .value_width = PT_WIDEST_SCAN},
};
const int n_released_scans = PT_LENGTH(released_scans);

static void build_nothing(trial *t)
{
    (void)t;
}

trial scan_trial(scan_shape shape, type_mix types)
{
    trial t = trial_build(&(op_case){"scan", build_nothing, 1}, shape.key_width, types, false);
    build_scan(&t, shape, (pt_sequences){.length = shape.length});
    return t;
}

trial long_scan_trial(bool delta_rule, decay_kind decay, int64_t length)
{
    scan_shape shape = {delta_rule,      length,           1, .n_key_heads = 1, .n_heads = 1,
                        .key_width = 16, .value_width = 16};
    trial t = scan_trial(shape, ALL_BF16);
    /* Strong log decays run from -3 to -200 a token, and so to thousands in a chunk. */
    rescaled(t.ops[0].scan.a_log, 0, decay == STRONG_DECAY ? 4.5 : -60);
    return t;
}
