/* The held-out losses of a blend's sources, and of a whole split. */
#include "base/count.h"
#include "cli/saving.h"

#define EVALUATE                                                                                   \
    "rm -f metrics.jsonl; " RUN "--threads 1 validation.skip_train=true dataset.split=0,1,0 "      \
    "model.seq_length=12 model.ffn_hidden_size=42 train.global_batch_size=4 "
#define FULL " validation.full_validation=true "

/* Source a has 7 samples, and b has 3. */
static void write_sources(void)
{
    write_text(
        "a",
        "The first source is a sentence in words, which goes on for seven samples, or nearly so.");
    write_text("b", "3.14159265358979323846264338327950288");
}

static const char *evaluate(const char *settings)
{
    expect_exit(0, text_of(EVALUATE "%s", settings));
    return read_file(scratch_path("metrics.jsonl"), NULL);
}

static double loss_of(const char *settings)
{
    return json_field(evaluate(settings), "valid_loss");
}

Test(held_out, a_full_evaluation_takes_each_sample_once_on_any_layout)
{
    write_sources();
    double a =
        loss_of("dataset.data_path=a validation.eval_global_batch_size=1 validation.eval_iters=7");
    double b =
        loss_of("dataset.data_path=b validation.eval_global_batch_size=1 validation.eval_iters=3");
    static const char *const meshes[] = {"train.micro_batch_size=2 validation.eval_iters=0",
                                         "--ranks 4" CP(2) FSDP2, "--ranks 4" TP(2) PP(2)};
    for (int i = 0; i < PT_LENGTH(meshes); i++) {
        cr_expect_float_eq(loss_of(text_of("dataset.data_path=a" FULL "%s", meshes[i])), a, 1e-5);
        const char *line = evaluate(text_of("dataset.data_path=[9,a,1,b]" FULL "%s", meshes[i]));
        cr_expect_float_eq(json_field(line, "valid_loss_by_source.a"), a, 1e-5);
        cr_expect_float_eq(json_field(line, "valid_loss_by_source.b"), b, 1e-5);
        cr_expect_float_eq(json_field(line, "valid_loss"), 0.7 * a + 0.3 * b, 1e-5);
    }
}

Test(held_out, the_blend_follows_the_weights_and_the_sources_do_not)
{
    write_sources();
    const char *in_order = " dataset.shuffle=false validation.eval_global_batch_size=1 ";
    double a2 = loss_of(text_of("dataset.data_path=a %s validation.eval_iters=2", in_order));
    double a3 = loss_of(text_of("dataset.data_path=a %s validation.eval_iters=3", in_order));
    double b1 = loss_of(text_of("dataset.data_path=b %s validation.eval_iters=1", in_order));
    const char *line =
        evaluate("dataset.data_path=[3,a,1,b] dataset.shuffle=false validation.eval_iters=1");
    const char *other =
        evaluate("dataset.data_path=[1,a,3,b] dataset.shuffle=false validation.eval_iters=1");
    cr_expect_float_eq(json_field(line, "valid_loss"), 0.75 * a3 + 0.25 * b1, 1e-6);
    cr_expect_float_eq(json_field(line, "valid_loss_by_source.a"), a2, 1e-6);
    cr_expect_str_eq(strstr(line, "by_source"), strstr(other, "by_source"));
}
