/* The targets and document boundaries that a sample takes from a stream of tokens. */
#include "base/count.h"
#include "data/sample.h"
#include "train/harness.h"

enum { LENGTH = 7, EOD = 9, PAD = 8, MASKED_OUT = PT_MASKED_LABEL };

static pt_sample sample_of(pt_dataset_config dataset, int64_t pad_id)
{
    static const int32_t stream[LENGTH + 1] = {1, 2, EOD, EOD, 3, EOD, PAD, PAD};
    pt_sample sample = pt_sample_new(test_arena(), LENGTH);
    memcpy(sample.tokens, stream, sizeof stream);
    pt_sample_from_stream(&sample, &dataset, pad_id);
    return sample;
}

Test(sample, a_target_is_the_next_token_unless_that_pads_or_follows_a_masked_end)
{
    static const struct {
        bool masks_ends;
        int64_t pad_id, n_targets;
        int32_t targets[LENGTH];
    } cases[] = {
        {false, -1, 7, {2, EOD, EOD, 3, EOD, PAD, PAD}},
        {false, PAD, 5, {2, EOD, EOD, 3, EOD, MASKED_OUT, MASKED_OUT}},
        {true, -1, 4, {2, EOD, MASKED_OUT, MASKED_OUT, EOD, MASKED_OUT, PAD}},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        pt_dataset_config dataset = {.eod_id = EOD, .eod_mask_loss = cases[i].masks_ends};
        pt_sample got = sample_of(dataset, cases[i].pad_id);
        cr_expect_arr_eq(got.targets, cases[i].targets, sizeof cases[i].targets, "case %d", i);
        cr_expect_eq(got.n_targets, cases[i].n_targets, "case %d", i);
    }
}

Test(sample, a_document_starts_after_the_token_that_ends_another)
{
    const int32_t marked[LENGTH] = {0, 0, 0, 3, 4, 4, 6}, unmarked[LENGTH] = {0};
    pt_sample got = sample_of((pt_dataset_config){.eod_id = EOD}, -1);
    cr_expect_arr_eq(got.document_starts, marked, sizeof marked);
    got = sample_of((pt_dataset_config){.eod_id = -1}, -1);
    cr_expect_arr_eq(got.document_starts, unmarked, sizeof unmarked);
}
