/* A trained model gets a longer context or a larger vocabulary, and its export follows. */
#include "base/count.h"
#include "cli/adapter_runs.h"
#include "cli/long_runs/weights.h"
#include "data/pairs.h"

#define YARN " model.position_embedding_type=yarn model.yarn_rotary_scaling_factor=4 "
#define UNCHANGED                                                                                  \
    " checkpoint.save=saved train.train_iters=1 optimizer.lr=1e-30 optimizer.min_lr=0 "
#define EMBEDDING "model.embed_tokens.weight"

static void expect_grown(const char *folder, const char *base, const char *name, int64_t n_old)
{
    exported_tensor old = read_exported(base, name), now = read_exported(folder, name);
    int64_t cols = old.count / n_old;
    cr_assert_eq(now.count, 701 * cols);
    cr_expect_arr_eq(now.values, old.values, old.count * sizeof *old.values);
    for (int64_t col = 0; col < cols; col++) {
        double sum = 0;
        for (int64_t row = 0; row < n_old; row++)
            sum += old.values[row * cols + col];
        for (int64_t row = n_old; row < 701; row++)
            cr_assert_eq(now.values[row * cols + col], (float)(sum / (double)n_old), "%s", name);
    }
}

Test(growing, new_rows_start_as_the_mean_on_any_layout_tied_or_not)
{
    static const char *const cases[][3] = {
        {"llama", "", "lm_head.weight"},
        {"llama", " --ranks 4" TP(4), EMBEDDING},
        {"llama", " --ranks 3 train.global_batch_size=3" FSDP2, "lm_head.weight"},
        {"gpt2", " --ranks 4" TP(2) PP(2), "transformer.wte.weight"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        expect_exit(0, "rm -rf base saved hf");
        copy_base(cases[i][0]);
        expect_exit(0, text_of(ON_BASE UNCHANGED "model.vocab_size=701 %s", cases[i][1]));
        expect_exit(0, EXPORT "saved hf");
        expect_grown("hf", "base", cases[i][2], 259);
    }
}

Test(growing, a_run_of_ours_grows_only_as_the_start_of_a_new_one_that_trains_the_rows)
{
    copy_base("llama");
    expect_exit(0, ON_BASE "checkpoint.save=first && " EXPORT "first before");
#define GROWN " model.vocab_size=701 "
    expect_refusal(ON_BASE GROWN "checkpoint.save=first", "model.vocab_size was 259 and is 701");
    expect_refusal(ON_BASE GROWN LORA "checkpoint.pretrained_checkpoint=first", "was 259");
    expect_exit(0, ON_BASE GROWN UNCHANGED ON_TWO "checkpoint.pretrained_checkpoint=first");
    expect_exit(0, EXPORT "saved hf");
    expect_grown("hf", "before", EMBEDDING, 259);
    expect_refusal(ON_BASE FROM_SAVED, "model.vocab_size was 701 and is 259");

    expect_exit(0, "rm -r saved hf before && " ON_BASE LORA "checkpoint.save=lora");
    expect_exit(0, ON_BASE GROWN UNCHANGED "checkpoint.pretrained_checkpoint=lora");
    expect_exit(0, EXPORT "lora before && " EXPORT "saved hf");
    expect_grown("hf", "before", "lm_head.weight", 259);
}

Test(growing, a_tokenizer_that_only_adds_tokens_replaces_the_models)
{
    copy_base("llama");
    const char *grown = tokenizer_json("\"a\": 0, \"b\": 1, \"ab\": 2", "\"a b\"", "");
    write_text("base/tokenizer.json", tokenizer_json("\"a\": 0, \"b\": 1", "", ""));
    write_text("base/vocab.json", "{\"a\": 0, \"b\": 1}");
    write_text("grown/tokenizer.json", grown);
    write_documents("corpus", "The first document, long enough for a sample.|And the second one.");
    write_record("corpus", grown, "", -1);
#define ON_CORPUS                                                                                  \
    ON_BASE GROWN "dataset.data_path=corpus checkpoint.save=saved train.train_iters=2 "
    expect_refusal(ON_CORPUS, "only adds tokens in tokenizer.tokenizer_model");
    for (int leg = 0; leg < 2; leg++)
        expect_exit(0, ON_CORPUS STOP(1) "tokenizer.tokenizer_model=grown");
    expect_exit(0, EXPORT "saved hf && cmp hf/tokenizer.json grown/tokenizer.json");
    expect_exit(0, "test ! -e hf/vocab.json && rm -r saved");

    const char *moved = tokenizer_json("\"a\": 0, \"ab\": 1, \"b\": 2", "\"a b\"", "");
    write_text("grown/tokenizer.json", moved);
    write_record("corpus", moved, "", -1);
    expect_refusal(ON_CORPUS "tokenizer.tokenizer_model=grown", "token 1 is \"ab\"");
}

Test(growing, a_new_rotation_reaches_the_export_and_is_never_lost_in_silence)
{
    static const char *const cases[][2] = {
        {"llama", " model.rotary_base=50 "},
        {"llama3", YARN "model.yarn_mscale=2 "},
        {"deepseek-v3",
         " model.rope_type=yarn model.rotary_scaling_factor=4 model.mscale_all_dim=1 "},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        expect_exit(0, "rm -rf base saved hf");
        copy_base(cases[i][0]);
        const char *keys = cases[i][1];
        cr_expect_neq(first_loss(keys), first_loss(""));
        expect_exit(0, text_of(ON_BASE "checkpoint.save=saved %s && " EXPORT "saved hf", keys));
        expect_loss("checkpoint.pretrained_checkpoint=hf",
                    first_loss(text_of("checkpoint.pretrained_checkpoint=saved %s", keys)));
        expect_refusal(ON_BASE FROM_SAVED, "Write those keys");
        expect_refusal(ON_BASE "checkpoint.pretrained_checkpoint=saved", "Write those keys");
    }
    expect_exit(0, ON_BASE LORA "checkpoint.save=lora model.rotary_base=50");
    expect_refusal(EXPORT "lora peft --adapter", "changed its base's RoPE");
}
