/* An input is a .bin file, which alone is an llm.c shard or text. Then may come its .idx, its
 * record, and the model's tokenizer.json and tokenizer_config.json. */
#include "base/count.h"
#include "data/dataset.h"
#include "fuzz/loading.h"

enum { LENGTH = 4, VOCABULARY = 1 << 20, MOST_SAMPLES = 64 };

static const pt_config *config_of(bool shuffled)
{
    static pt_arena arena;
    static const pt_config *configs[2];
    const char *file = SOURCE_ROOT "/tests/tiny.yaml";
    if (configs[shuffled])
        return configs[shuffled];
    const char *words[] = {"dataset.data_path=data",
                           "dataset.split=6,2,2",
                           "tokenizer.tokenizer_model=.",
                           "dataset.eod_id=0",
                           pt_arena_printf(&arena, "dataset.eod_mask_loss=%d", shuffled),
                           pt_arena_printf(&arena, "dataset.shuffle=%d", shuffled),
                           pt_arena_printf(&arena, "model.seq_length=%d", LENGTH),
                           pt_arena_printf(&arena, "model.vocab_size=%d", VOCABULARY)};
    configs[shuffled] =
        fuzz_load(&arena, &(pt_config_request){&file, 1, words, .n_overrides = PT_LENGTH(words)});
    fuzz_require(configs[shuffled], "the configuration is refused");
    return configs[shuffled];
}

static void read_sample(const pt_dataset *dataset, pt_split split, int64_t number, int32_t *tokens)
{
    pt_error err = {{0}};
    if (fuzz_accepted(pt_dataset_read(dataset, split, number, tokens, &err), &err))
        for (int i = 0; i <= LENGTH; i++)
            fuzz_require(tokens[i] >= 0 && tokens[i] < VOCABULARY, "a token has no row");
}

void fuzz(pt_arena *arena, fuzz_input input)
{
    static const char *const names[] = {"data.bin", "data.idx", "data.meta.json", "tokenizer.json",
                                        "tokenizer_config.json"};
    for (int i = 0; i < PT_LENGTH(names); i++) {
        fuzz_input rest = input.data ? fuzz_split(&input, FUZZ_PARTS) : input;
        fuzz_write(names[i], input);
        input = rest;
    }
    int32_t *tokens = PT_NEW(arena, int32_t, LENGTH + 1);
    for (int shuffled = 0; shuffled < 2; shuffled++) {
        pt_dataset *dataset;
        pt_error err = {{0}};
        if (!fuzz_accepted(pt_dataset_open(&dataset, config_of(shuffled), &err), &err))
            return;
        for (pt_split split = PT_TRAIN; split < PT_SPLIT_COUNT; split++) {
            /* The end of one epoch and the start of the next. */
            int64_t n_samples = pt_dataset_samples(dataset, split);
            int64_t reach = pt_min(n_samples, MOST_SAMPLES / 2);
            for (int64_t i = n_samples - reach; i < n_samples + reach; i++)
                read_sample(dataset, split, i, tokens);
        }
        pt_dataset_close(dataset);
    }
}
