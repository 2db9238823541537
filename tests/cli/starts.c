/* A run starts from what its command asks for, and a requeue does not ask again. */
#include "base/count.h"
#include "cli/saving.h"

#define SIX QUICK "train.train_iters=6 "
#define JOB SIX "checkpoint.save=saved checkpoint.save_interval=2 "
#define EVALUATED " dataset.split=8,1,1 validation.eval_iters=1 "
#define NOT_BEGUN "did not begin from"

Test(starts, what_the_saved_run_did_not_begin_from_is_refused)
{
    expect_exit(0, JOB "checkpoint.save=base && " JOB "checkpoint.save=other");
    expect_exit(0, JOB "checkpoint.load=base/iter_0000002" STOP(3));
    const char *const others[] = {"checkpoint.load=other", "checkpoint.load=typo",
                                  "checkpoint.load=base/iter_0000004",
                                  "checkpoint.load=base/iter_0000002 checkpoint.finetune=true",
                                  "checkpoint.pretrained_checkpoint=base"};
    for (int i = 0; i < PT_LENGTH(others); i++)
        expect_refusal(text_of(JOB ON_TWO "%s", others[i]), NOT_BEGUN);
    expect_refusal(JOB "checkpoint.load=saved checkpoint.finetune=true", "would start a new run");
    cr_expect_str_eq(names_in("saved"), "iter_0000003");

    /* A run's source may move or be deleted, but may not be replaced. */
    expect_exit(0, "mv base moved && mv other base");
    expect_refusal(JOB "checkpoint.load=base/iter_0000002", NOT_BEGUN);
    cr_expect_eq(resumed_after(expect_exit(0, JOB "checkpoint.load=moved" STOP(4))), 3);
    cr_expect_eq(
        resumed_after(expect_exit(0, "rm -r base; " JOB "checkpoint.load=base/iter_0000002")), 4);
}

Test(starts, an_evaluation_is_of_what_is_named)
{
#define EVALUATION JOB EVALUATED "validation.skip_train=true "
    expect_exit(0, JOB EVALUATED "checkpoint.save=base" STOP(1));
    expect_exit(0, JOB EVALUATED "checkpoint.save=other" STOP(3));
    expect_exit(0, JOB EVALUATED "checkpoint.load=base");
    const struct {
        const char *load;
        int update;
    } cases[] = {{"saved/iter_0000002", 2}, {"other", 3}, {"base", 6}, {"saved", 6}};
    for (int i = 0; i < PT_LENGTH(cases); i++)
        cr_expect_eq(
            resumed_after(expect_exit(0, text_of(EVALUATION "checkpoint.load=%s", cases[i].load))),
            cases[i].update, "%s", cases[i].load);
    expect_refusal(EVALUATION "checkpoint.load=typo", "\"typo\" has no checkpoint");
}

Test(starts, an_evaluation_of_a_branch_is_not_of_the_update_that_it_began_from)
{
#define BRANCH "checkpoint.load=base checkpoint.ckpt_step=2 "
    expect_exit(0, JOB EVALUATED "checkpoint.save=base && " JOB EVALUATED BRANCH STOP(5));
    cr_expect_eq(resumed_after(expect_exit(0, EVALUATION BRANCH)), 5);
    cr_expect_eq(resumed_after(expect_exit(0, EVALUATION BRANCH "checkpoint.ckpt_step=4")), 4);
    cr_expect_eq(resumed_after(expect_exit(0, EVALUATION BRANCH "checkpoint.save=null")), 2);
}

Test(starts, a_step_back_is_taken_again_to_skip_more_updates)
{
#define BACK JOB "checkpoint.ckpt_step=2 train.iterations_to_skip="
    expect_exit(0, JOB "&& " BACK "3" STOP(5));
    cr_expect_eq(resumed_after(expect_exit(0, BACK "3-4" STOP(5))), 2);
    cr_expect(metric("skipped").values[3]);
    cr_expect_eq(resumed_after(expect_exit(0, BACK "[4,6]")), 5);
}

Test(starts, a_fine_tuning_goes_back_to_an_update_with_the_number_of_its_base)
{
#define TUNING JOB "checkpoint.pretrained_checkpoint=base "
    expect_exit(0, JOB "checkpoint.save=base" STOP(2) "&& " TUNING);
    cr_expect_eq(resumed_after(expect_exit(0, TUNING "checkpoint.ckpt_step=2")), 2);
}

Test(starts, a_step_back_is_taken_once)
{
    const char *const ways[] = {"checkpoint.ckpt_step=2", "checkpoint.load=saved/iter_0000002"};
    for (int i = 0; i < PT_LENGTH(ways); i++) {
        expect_exit(0, "rm -rf saved; " JOB);
        const char *want = curve();
        const char *job = text_of(JOB "checkpoint.most_recent_k=1 %s", ways[i]);
        cr_expect_eq(resumed_after(expect_exit(0, text_of("%s" STOP(5), job))), 2);
        cr_expect_eq(resumed_after(expect_exit(0, job)), 5);
        cr_expect_str_eq(curve(), want);
    }
}

Test(starts, the_optimizer_is_dropped_once)
{
#define AFRESH JOB "checkpoint.load_optim=false "
    expect_exit(0, JOB STOP(2) "&& " AFRESH);
    const char *want = curve();
    column lr = metric("lr");
    expect_exit(0, "rm -r saved; " JOB STOP(2) "&& " AFRESH STOP(3) "&& " AFRESH);
    cr_expect_str_eq(curve(), want);

#define LIGHT AFRESH "checkpoint.save_optim=false "
    expect_exit(0, "rm -r saved; " JOB STOP(2) "&& " LIGHT STOP(3) "&& " LIGHT);
    cr_expect_arr_eq(metric("lr").values, lr.values, 6 * sizeof *lr.values);
}

Test(starts, weights_alone_do_not_lose_their_positions_to_a_default)
{
    const char *const cases[][3] = {
        {"model.rotary_base=50", "model.rotary_base was 50", "model.rotary_base=10000"},
        {"model.rotary_interleaved=true", "model.rotary_interleaved was true",
         "model.rotary_interleaved=false"},
        {"model.position_embedding_type=yarn model.yarn_rotary_scaling_factor=4",
         "model.yarn_rotary_scaling_factor was 4", "model.yarn_rotary_scaling_factor=null"},
        {"model.window_size=[3,0]", "model.window_size was", "model.window_size=null"},
    };
#define TUNED QUICK STOP(1) "checkpoint.pretrained_checkpoint=saved "
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        expect_exit(0, text_of("rm -rf saved; " JOB STOP(1) "%s", cases[i][0]));
        expect_refusal(TUNED, cases[i][1]);
        cr_expect_null(strstr(expect_exit(0, text_of(TUNED "%s", cases[i][0])).out, "changed"));
        expect_contains(expect_exit(0, text_of(TUNED "%s", cases[i][2])).out, "changed    model.");
    }
}

#define IMPORTED                                                                                   \
    PTRAIN " run " ORACLES "/train/gpt2/config.yaml" TINY_DATA SAVES                               \
           "checkpoint.pretrained_checkpoint=model train.train_iters=4 --device cpu --threads 1 "  \
           "scheduler.lr_warmup_iters=1 train.global_batch_size=1 "                                \
           "logger.metrics_path=metrics.jsonl "
#define COPY_MODEL "cp -rL " ORACLES "/train/gpt2/model model && chmod -R u+w model && "

Test(starts, a_run_resumes_once_its_base_model_is_gone)
{
    expect_exit(0, COPY_MODEL IMPORTED "&& " PTRAIN " export saved want && rm -r saved");
    const char *want = curve();
    expect_exit(0, IMPORTED STOP(1) "&& rm model/*.safetensors");
    expect_refusal(IMPORTED "checkpoint.save=new", "model");
    expect_exit(0, IMPORTED STOP(2) "&& rm -r model");
    expect_refusal(IMPORTED "checkpoint.pretrained_checkpoint=typo", "typo does not exist");
    cr_expect_eq(resumed_after(expect_exit(0, IMPORTED)), 2);
    cr_expect_str_eq(curve(), want);
    expect_exit(0, PTRAIN " export saved got && diff -r got want");

    expect_exit(0, JOB "checkpoint.save=base" STOP(1));
#define FROM_OURS JOB "checkpoint.save=tuned checkpoint.pretrained_checkpoint=base "
    cr_expect_eq(resumed_after(expect_exit(0, FROM_OURS STOP(1) "&& rm -r base && " FROM_OURS)), 1);
}

Test(starts, a_base_model_is_known_by_its_weights)
{
    expect_exit(0, COPY_MODEL IMPORTED STOP(2) "&& " PTRAIN " export saved tuned --dtype fp32");
    expect_refusal(IMPORTED "checkpoint.pretrained_checkpoint=tuned", NOT_BEGUN);
    expect_refusal(IMPORTED "checkpoint.pretrained_checkpoint=tuned", "name \"model\" as before");
#define MOVED IMPORTED "checkpoint.pretrained_checkpoint=moved checkpoint.most_recent_k=1 "
    cr_expect_eq(resumed_after(expect_exit(0, "mv model moved && " MOVED STOP(3))), 2);
    cr_expect_eq(resumed_after(expect_exit(0, "rm -r moved && " MOVED)), 3);
}
