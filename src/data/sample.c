#include "data/sample.h"

pt_sample pt_sample_new(pt_arena *arena, int64_t length)
{
    return (pt_sample){.length = length,
                       .tokens = PT_NEW(arena, int32_t, length + 1),
                       .targets = PT_NEW(arena, int32_t, length),
                       .document_starts = PT_NEW(arena, int32_t, length)};
}

void pt_sample_from_stream(pt_sample *sample, const pt_dataset_config *dataset, int64_t pad_id)
{
    const int32_t *tokens = sample->tokens;
    sample->n_targets = 0;
    for (int64_t at = 0, start = 0; at < sample->length; at++) {
        bool ends_document = tokens[at] == dataset->eod_id;
        bool is_masked = (ends_document && dataset->eod_mask_loss) || tokens[at + 1] == pad_id;
        sample->targets[at] = is_masked ? PT_MASKED_LABEL : tokens[at + 1];
        sample->n_targets += !is_masked;
        sample->document_starts[at] = (int32_t)start;
        if (ends_document)
            start = at + 1;
    }
}

void pt_sample_mask(pt_sample *sample)
{
    for (int64_t at = 0; at < sample->length; at++)
        sample->targets[at] = PT_MASKED_LABEL;
    sample->n_targets = 0;
}
