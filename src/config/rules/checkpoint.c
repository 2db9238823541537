/* Rules on saving, resuming and stopping. */
#include <signal.h>

#include "config/rules/conditions.h"
#include "config/signals.h"

#define HANDLER_KEY "train.exit_signal_handler"
#define DURATION_KEY "train.exit_duration_in_mins"
#define SCHEDULE_KEYS                                                                              \
    "scheduler.override_opt_param_scheduler scheduler.use_checkpoint_opt_param_scheduler"

static double replicas(pt_settings *s)
{
    return SHARDS_WEIGHTS ? INSTANCES : fmax(GET("dp_cp"), MOE ? GET("edp") : 1);
}

/* A folder that cannot be seen may hold checkpoints. */
static bool names_checkpoints(pt_settings *s)
{
    return RESUMES ||
           (IS_SET(PRETRAINED_KEY) && (IS_SET("checkpoint.pretrained_run") || s->model_unseen));
}

/* clang-format off */
WHEN(async_alone, ON("checkpoint.async_save") && !SAVES)
WHEN(step_of_nothing, GET("checkpoint.ckpt_step") >= 0 && !names_checkpoints(s))
WHEN(always_missing, ON("checkpoint.exit_on_missing_checkpoint") && !names_checkpoints(s))
WHEN(finetune_alone, ON("checkpoint.finetune") && !IS_SET(LOAD_KEY) && !IS_SET(PRETRAINED_KEY))
WHEN(keeps_none, GET("checkpoint.most_recent_k") == 0)
WHEN(masters_twice, SAYS("checkpoint.load_main_params_from_ckpt") && ON("checkpoint.load_optim"))
WHEN(two_schedules, ON("scheduler.override_opt_param_scheduler") &&
     ON("scheduler.use_checkpoint_opt_param_scheduler"))

WHEN(saving_unused, (ON("checkpoint.save_interval") || GET("checkpoint.most_recent_k") > 0) &&
     !SAVES && !async_alone(s))
WHEN(state_unsaved, !ON("checkpoint.save_optim") && SAVES)
WHEN(signals_lose_work, !ON(HANDLER_KEY) && SAVES)
WHEN(signal_unused, !ON(HANDLER_KEY) && GET("train.exit_signal_number") != SIGTERM && !SAVES)
WHEN(stop_loses_work, ON(DURATION_KEY) && !SAVES)
WHEN(hash_unused, ON(HASH_KEY) && replicas(s) == 1)

const pt_rule pt_checkpoint_rules[] = {
    {"url", PT_REFUSE, .message = "a folder of checkpoints or a log is named by a URL"},
    {"ckpt-paths", PT_REFUSE, async_alone, "checkpoint.async_save " SAVE_KEY,
     "checkpoint.async_save is on, but there is no folder to save to",
     "Set " SAVE_KEY ", or checkpoint.async_save=false."},
    {"ckpt-paths", PT_REFUSE, step_of_nothing, "checkpoint.ckpt_step " LOAD_KEY,
     "update {checkpoint.ckpt_step} is to be loaded, but no folder of checkpoints is named",
     "Set " LOAD_KEY ", or remove checkpoint.ckpt_step."},
    {"ckpt-paths", PT_REFUSE, always_missing, "checkpoint.exit_on_missing_checkpoint " LOAD_KEY,
     "checkpoint.exit_on_missing_checkpoint asks for a checkpoint, but no folder of them is named",
     "Set " LOAD_KEY ", or checkpoint.exit_on_missing_checkpoint=false."},
    {"ckpt-paths", PT_REFUSE, finetune_alone, "checkpoint.finetune " PRETRAINED_KEY " " LOAD_KEY,
     "checkpoint.finetune is on, but there are no weights to start from",
     "Set " PRETRAINED_KEY " or " LOAD_KEY ", or checkpoint.finetune=false."},
    {"ckpt-keep", PT_REFUSE, keeps_none, "checkpoint.most_recent_k",
     "checkpoint.most_recent_k is 0, but the newest checkpoint is always kept",
     "Set it to 1 or more, or to -1 to keep all."},
    {"ckpt-main", PT_REFUSE, masters_twice,
     "checkpoint.load_main_params_from_ckpt checkpoint.load_optim",
     "checkpoint.load_main_params_from_ckpt is for loading without the optimizer's state, but "
     "checkpoint.load_optim is on",
     "Remove it, as ptrain always loads the master weights; or set checkpoint.load_optim=false."},
    {"resume-schedule", PT_REFUSE, two_schedules, SCHEDULE_KEYS,
     "the configuration's schedule and a checkpoint's cannot both win: {*}",
     "Turn one of them off."},

    {"ckpt-unused", PT_WARN, saving_unused,
     "checkpoint.save_interval checkpoint.most_recent_k " SAVE_KEY,
     "there is no folder to save to, so nothing is saved: {*}",
     "Set " SAVE_KEY ", or remove these keys."},
    {"ckpt-no-optim", PT_WARN, state_unsaved, "checkpoint.save_optim " SAVE_KEY,
     "the checkpoints in {" SAVE_KEY "} will lack the optimizer's state, so repeating the command "
     "cannot resume the run",
     "Remove checkpoint.save_optim, unless only the weights are wanted."},
    {"signal-off", PT_WARN, signals_lose_work, HANDLER_KEY " " SAVE_KEY,
     "a signal will end the run without a save, and lose all since the last one in {" SAVE_KEY "}",
     "Remove " HANDLER_KEY ", which is on by default in ptrain."},
    {"signal-off", PT_WARN, signal_unused, SIGNAL_KEY " " HANDLER_KEY,
     "{" SIGNAL_KEY "} is not caught while " HANDLER_KEY " is off",
     "Remove one of the two keys."},
    {"exit-unsaved", PT_WARN, stop_loses_work, DURATION_KEY " " SAVE_KEY,
     "the run stops after {" DURATION_KEY "} minutes with nothing saved, so repeating the command "
     "starts it again",
     "Set " SAVE_KEY ", or remove " DURATION_KEY "."},
    {"hash-unused", PT_WARN, hash_unused, HASH_KEY,
     "no weight has a data-parallel replica to be compared with, with dp × cp = {dp_cp} and the "
     "strategy {ddp.inner}",
     "Remove " HASH_KEY "."},
    {0},
};
/* clang-format on */
