/* The keys of saving, resuming and stopping. */
#include <signal.h>

#include "base/count.h"
#include "config/loading.h"

#define PRETRAINED "checkpoint.pretrained_checkpoint="

Test(checkpoint_keys, default_to_saving_nothing_and_catching_signals)
{
    const pt_config *config = config_of("");
    const pt_checkpoint_config *c = &config->checkpoint;
    cr_expect(!c->save && !c->load && !c->pretrained_checkpoint && !c->pretrained_run);
    cr_expect(c->save_interval == 0 && c->most_recent_k == -1 && c->ckpt_step == -1);
    cr_expect(c->save_optim && c->load_optim && !c->async_save && !c->finetune &&
              !c->exit_on_missing_checkpoint);
    cr_expect_eq(c->dist_ckpt_strictness, PT_ASSUME_OK_UNEXPECTED);
    cr_expect(config->train.exit_signal_handler && config->train.exit_signal == SIGTERM);
    cr_expect(config->train.exit_duration_in_mins == 0 && config->train.train_samples == 0);
    cr_expect_null(config_of("checkpoint.save=new")->checkpoint.load);
}

Test(checkpoint_keys, the_clock_saves_unless_an_interval_is_written)
{
    cr_expect_eq(config_of("checkpoint.save=a")->checkpoint.save_interval_in_mins, 30);
    const pt_config *config = config_of("checkpoint.save=a checkpoint.save_interval=0");
    cr_expect_eq(config->checkpoint.save_interval_in_mins, 0);
}

Test(checkpoint_keys, reach_their_fields)
{
    loaded result = load_yaml(
        "checkpoint: {save: a, load: b, save_interval: 5, most_recent_k: 2, ckpt_step: 0,\n"
        "  async_save: true, finetune: true, load_optim: false, exit_on_missing_checkpoint: true,\n"
        "  dist_ckpt_strictness: log_all, save_rng: false, load_rng: false}\n"
        "train: {train_iters: null, train_samples: 9, exit_duration_in_mins: 0.5}\n"
        "scheduler: {use_checkpoint_opt_param_scheduler: true}\n",
        "");
    expect_findings(result, "", "");
    const pt_config *config = accepted(result);
    const pt_checkpoint_config *c = &config->checkpoint;
    cr_expect(strcmp(c->save, "a") == 0 && strcmp(c->load, "b") == 0);
    cr_expect(c->save_interval == 5 && c->most_recent_k == 2 && c->ckpt_step == 0);
    cr_expect(c->async_save && c->finetune && !c->load_optim && c->exit_on_missing_checkpoint);
    cr_expect_eq(c->dist_ckpt_strictness, PT_LOG_ALL);
    cr_expect(config->train.train_samples == 9 && config->train.exit_duration_in_mins == 0.5);
    cr_expect(config->scheduler.use_checkpoint_opt_param_scheduler &&
              !config->scheduler.override_opt_param_scheduler);
}

Test(checkpoint_keys, refuse_an_empty_path_and_a_count_below_none)
{
    expect_findings(load("checkpoint.save='' checkpoint.async_save=true"), "bad-value",
                    "not empty");
    expect_findings(load("checkpoint.load='' checkpoint.finetune=true"), "bad-value", "not empty");
    expect_findings(load("checkpoint.most_recent_k=-2"), "bad-value", "[-1,");
}

#define SAVED_SIGNAL(type) "train: {exit_signal: {_args_: [12], _call_: true, _target_: " type "}}"

Test(checkpoint_keys, a_signal_has_four_spellings)
{
    static const char *const spellings[] = {"SIGUSR2", "signal.SIGUSR2", "12"};
    for (int i = 0; i < PT_LENGTH(spellings); i++)
        cr_expect_eq(config_of(text_of("train.exit_signal=%s", spellings[i]))->train.exit_signal,
                     SIGUSR2);
    const char *saved = SAVED_SIGNAL("signal.Signals");
    cr_expect_eq(accepted(load_yaml(saved, ""))->train.exit_signal, SIGUSR2);
    cr_expect_eq(accepted(load_yaml(saved, "train.exit_signal=1"))->train.exit_signal, SIGHUP);

    expect_findings(load("train.exit_signal=SIGKILL"), "bad-value", "one of SIGTERM");
    expect_findings(load("train.exit_signal=11"), "bad-value", "is 11");
    expect_findings(load_yaml(saved, "train.exit_signal._args_=[9]"), "bad-value", "_args_");
    cr_expect_null(load_yaml(SAVED_SIGNAL("os.Other"), "").config);
}

Test(checkpoint_keys, pretrained_checkpoints_of_ours_import_nothing)
{
    write_text("run/iter_0000003/manifest.json", "{}");
    write_text("run/iter_0000003/config.json", "{}");
    static const char *const folders[] = {"run", "run/iter_0000003"};
    for (int i = 0; i < PT_LENGTH(folders); i++) {
        const pt_config *config =
            config_of(text_of("checkpoint.ckpt_step=3 " PRETRAINED "%s", folders[i]));
        cr_expect_str_eq(config->checkpoint.pretrained_run, folders[i]);
        cr_expect(!config->checkpoint.pretrained_checkpoint && !config->model.family);
    }
    write_text("killed/iter_0000003.draft/manifest.json", "{}");
    expect_findings(load(PRETRAINED "killed"), "imported-model", "checkpoints that ptrain saved");
}

Test(checkpoint_keys, a_model_stays_imported_once_a_run_has_saved_into_its_folder)
{
    write_text("hub/config.json", "{\"model_type\": \"gpt2\"}");
    write_text("hub/iter_0000003/manifest.json", "{}");
    loaded result = load("model=null checkpoint.save=hub " PRETRAINED "hub");
    expect_findings(result, "", "");
    cr_expect_str_eq(accepted(result)->checkpoint.pretrained_checkpoint, "hub");
    cr_expect(!result.config->checkpoint.pretrained_run &&
              strcmp(result.config->model.family, "gpt2") == 0);
}
