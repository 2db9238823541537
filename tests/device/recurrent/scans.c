/* Scans at sizes that the ops' cases do not reach, and what documents promise. */
#include <criterion/criterion.h>

#include "device/case_parts.h"
#include "device/judge.h"
#include "device/recurrent/cases.h"

static void run_in_place(const trial *t, pt_op op, pt_device *device)
{
    (void)t;
    run_on(device, op);
}

/* Three threads cut so few heads into slabs, which must not change a bit. Frees the trial. */
static void check_trial(trial t, const char *what)
{
    pt_device *devices[] = {open_cpu(PT_ISA_BEST, 1), open_cpu(PT_ISA_BEST, 3)};
    for (int i = 0; i < t.n_ops; i++)
        check_op(&t, t.ops[i], run_in_place, devices, PT_LENGTH(devices), what);
    for (int i = 0; i < PT_LENGTH(devices); i++)
        devices[i]->api->close(devices[i]);
    trial_free(&t);
}

Test(scans, match_the_recurrence_at_released_widths)
{
    for (int i = 0; i < n_released_scans; i++)
        check_trial(scan_trial(released_scans[i], ALL_F32), "released widths");
}

Test(scans, match_the_recurrence_over_32768_tokens_in_bf16)
{
    for (int delta_rule = 0; delta_rule < 2; delta_rule++) {
        check_trial(long_scan_trial(delta_rule, NO_DECAY, 32768), "no decay");
        check_trial(long_scan_trial(delta_rule, STRONG_DECAY, 32768), "strong decay");
    }
}

static void expect_same_rows(const trial *t, char *earlier, int64_t first, int64_t count)
{
    const pt_scan_op *op = &t->ops[1].scan;
    const pt_matrix results[] = {op->out, op->dq, op->dk, op->dv, op->ddt, op->dbeta};
    for (int i = 0; i < PT_LENGTH(results); i++) {
        pt_matrix got = pt_matrix_rows(results[i], first, count);
        if (results[i].rows)
            expect_close(got, in_snapshot(t, earlier, got), 0, "the document between");
    }
}

static void disturb_rows(const pt_scan_op *op, int64_t first, int64_t count)
{
    const pt_matrix inputs[] = {op->q, op->k, op->v, op->dt, op->beta, op->dout};
    for (int i = 0; i < PT_LENGTH(inputs); i++)
        if (inputs[i].rows)
            rescaled(pt_matrix_rows(inputs[i], first, count), -1.01, 0.01);
}

Test(scans, no_bit_of_a_document_depends_on_its_neighbours_wherever_it_starts)
{
    enum { LENGTH = 160, DOCUMENT = 70 };
    pt_device *device = open_cpu(PT_ISA_BEST, 1);
    int32_t starts[LENGTH];
    for (int delta_rule = 0; delta_rule < 2; delta_rule++) {
        scan_shape shape = {delta_rule,     LENGTH,          1, .n_key_heads = 1, .n_heads = 2,
                            .key_width = 8, .value_width = 8};
        trial t = scan_trial(shape, ALL_F32);
        for (int i = 0; i < t.n_ops; i++)
            t.ops[i].scan.sequences = (pt_sequences){LENGTH, starts, .has_documents = true};
        for (int first = 1; first <= PT_SCAN_CHUNK + 1; first++) {
            int end = first + DOCUMENT;
            for (int row = 0; row < LENGTH; row++)
                starts[row] = row < first ? 0 : row < end ? first : end;
            pt_arena arena = {0};
            run_on(device, t.ops[0]);
            run_on(device, t.ops[1]);
            char *earlier = snapshot(&arena, &t);
            disturb_rows(&t.ops[1].scan, 0, first);
            disturb_rows(&t.ops[1].scan, end, LENGTH - end);
            run_on(device, t.ops[0]);
            run_on(device, t.ops[1]);
            expect_same_rows(&t, earlier, first, DOCUMENT);
            pt_arena_free(&arena);
        }
        trial_free(&t);
    }
    device->api->close(device);
}

Test(scans, memory_is_linear_in_the_length)
{
    pt_op op = {PT_OP_SCAN_BACKWARD, .scan = {.key_width = 128, .value_width = 128}};
    int64_t bytes[3];
    for (int i = 0; i < PT_LENGTH(bytes); i++) {
        int64_t length = op.scan.sequences.length = (i + 1) * (int64_t)32768;
        op.scan.k = pt_matrix_of(NULL, PT_BF16, length, 2048);
        op.scan.v = pt_matrix_of(NULL, PT_BF16, length, 4096);
        op.scan.beta = pt_matrix_of(NULL, PT_BF16, length, 32);
        cr_expect_eq(pt_scan_state_floats(&op.scan), length / PT_SCAN_CHUNK * 32 * 128 * 128);
        bytes[i] = pt_op_workspace_bytes(&op);
    }
    cr_expect_eq(bytes[2] - bytes[1], bytes[1] - bytes[0]);
}
