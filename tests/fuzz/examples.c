/* An input is the files of a prepared folder: its record, and then its five arrays. */
#include "base/count.h"
#include "data/dataset.h"
#include "fuzz/harness.h"

enum { LENGTH = 16, VOCABULARY = 256 };

static void read_example(pt_example example)
{
    for (int64_t i = 0; i < example.n_sequences; i++) {
        pt_sequence sequence = pt_example_sequence(&example, i);
        fuzz_require(sequence.length >= 2 && sequence.length <= LENGTH, "a length is impossible");
        for (int64_t at = 0; at < sequence.length; at++)
            fuzz_require(sequence.tokens[at] >= 0 && sequence.tokens[at] < VOCABULARY &&
                             sequence.loss_mask[at] <= (at > 0),
                         "a token has no row, or a mark is impossible");
    }
}

void fuzz(pt_arena *arena, fuzz_input input)
{
    static const char *const names[] = {"examples.json", "tokens.bin",  "mask.bin",
                                        "sequences.bin", "members.bin", "examples.bin"};
    for (int i = 0; i < PT_LENGTH(names); i++) {
        fuzz_input rest = input.data ? fuzz_split(&input, FUZZ_PARTS) : input;
        fuzz_write(names[i], input);
        input = rest;
    }
    for (int are_pairs = 0; are_pairs < 2; are_pairs++) {
        pt_config config = {
            .model.vocab_size = VOCABULARY,
            .dataset = {.has_examples = true, .prepared = ".", .seq_length = LENGTH, .split = {1}},
            .dpo.beta = are_pairs,
            .train.global_batch_size = 2};
        pt_dataset *dataset;
        pt_error err = {{0}};
        if (!fuzz_accepted(pt_dataset_open(&dataset, &config, &err), &err))
            continue;
        for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++)
            for (int64_t i = 0; i <= pt_dataset_samples(dataset, split); i++)
                read_example(pt_dataset_example(dataset, split, i));
        for (int line = 0; pt_dataset_describe(dataset, arena, line, 0);)
            line++;
        pt_dataset_warning(dataset, arena);
        pt_dataset_close(dataset);
    }
}
