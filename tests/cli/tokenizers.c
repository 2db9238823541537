/* A corpus's tokenizer goes with the model that it trains, through checkpoints and exports. */
#include "cli/saving.h"
#include "data/pairs.h"

#define OURS tokenizer_json("\"a\": 0, \"b\": 1", "", "")
#define LEG QUICK "train.train_iters=4 train.exit_interval=1 checkpoint.save=saved "
#define ANY_DATA " dataset.allow_data_change=true "
#define UNLOGGED QUICK "logger.metrics_path=null "

static void write_corpora(void)
{
    write_documents("ours", "The first document.|And the second one.");
    write_record("ours", OURS, "", '_');
    write_documents("theirs", "Another corpus, in other ids.");
    write_record("theirs", tokenizer_json("\"b\": 0, \"a\": 1", "", ""), "", -1);
    write_documents("padded", "Without a record.___________________");
}

TestSuite(tokenizers, .init = write_corpora);

Test(tokenizers, a_seeded_model_is_exported_with_its_corpuss_and_refuses_another)
{
    expect_exit(0, LEG "dataset.data_path=ours");
    expect_contains(expect_exit(1, LEG ON_TWO ANY_DATA "dataset.data_path=theirs").err,
                    "not the one in \"the checkpoint\"");
    expect_exit(1, UNLOGGED "checkpoint.pretrained_checkpoint=saved dataset.data_path=theirs");
    expect_contains(expect_exit(1, LEG ANY_DATA).err, "dataset.byte_tokens=true");
    expect_exit(0, LEG ANY_DATA "dataset.data_path=padded");

    expect_exit(0, PTRAIN " export saved hf");
    cr_expect_str_eq(read_file(scratch_path("hf/tokenizer.json"), NULL), OURS);
    cr_expect_str_eq(read_file(scratch_path("hf/tokenizer_config.json"), NULL), "{}");
#define TUNES UNLOGGED "checkpoint.pretrained_checkpoint=hf "
    expect_exit(0, TUNES "dataset.data_path=ours");
    expect_contains(expect_exit(1, TUNES "dataset.data_path=theirs").err, "token 0 is \"b\"");
    expect_exit(0, TUNES "dataset.data_path=theirs dataset.allow_other_tokenizer=true");
    expect_exit(1, UNLOGGED "tokenizer.tokenizer_model=hf dataset.data_path=theirs");
}

Test(tokenizers, the_pad_token_outlives_the_corpus_that_named_it)
{
    const char *line = "token 95 is padding";
    expect_contains(expect_exit(0, LEG "dataset.data_path=ours").out, line);
    for (int leg = 0; leg < 2; leg++)
        expect_contains(expect_exit(0, LEG ANY_DATA "dataset.data_path=padded").out, line);
    cr_expect_null(strstr(
        expect_exit(0, LEG ANY_DATA "dataset.data_path=padded dataset.pad_id=-1").out, line));
}
