/* Signals and the clock stop a run in any phase, and a lost rank ends it. */
#include <signal.h>

#include "base/count.h"
#include "cli/ptrain.h"

/* Each of two ranks reads 12 samples for an update, and 72 for an evaluation. */
#define JOB                                                                                        \
    RUN FSDP2 DROPOUT "train.train_iters=8 dataset.split=8,1,1 validation.eval_interval=4 "        \
                      "validation.eval_iters=6 --threads 1 "
#define SAVING " checkpoint.save=saved checkpoint.save_interval=6 "
#define IN_START_UP "fopen 1"
#define IN_TRAINING "pread 20"
#define IN_EVALUATION "pread 70"
#define IN_SAVING "fsync 1"

typedef enum { THREADS, PROCESSES } back_end;

/* A command for two ranks. Rank 1 gets the signals, or the process where ranks are threads. */
static const char *signalled(back_end on, const char *point, int number, const char *settings)
{
    const char *victim = text_of("env ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0%s "
                                 "LD_PRELOAD=" SIGNALLER " SIGNAL_AT='%s %d' " JOB "%s",
                                 on == PROCESSES ? ":detect_leaks=0" : "", point, number, settings);
    return on == THREADS
               ? text_of("%s --ranks 2", victim)
               : text_of(LAUNCH " 2 %s", one_apart(1, victim, text_of(JOB "%s", settings)));
}

static const char *undisturbed(back_end on, const char *settings)
{
    return text_of(on == THREADS ? JOB "%s --ranks 2" : LAUNCH " 2 " JOB "%s", settings);
}

static const char *const fields[] = {"loss", "grad_norm", "lr", "valid_loss", "test_loss"};

typedef struct {
    column of[PT_LENGTH(fields)];
} curves;

static curves take_curves(void)
{
    curves all;
    for (int i = 0; i < PT_LENGTH(fields); i++)
        all.of[i] = metric(fields[i]);
    expect_exit(0, "rm -rf saved metrics.jsonl");
    return all;
}

static curves whole_run(void)
{
    expect_exit(0, undisturbed(THREADS, ""));
    return take_curves();
}

static void expect_to_continue(back_end on, const curves *want, const char *what)
{
    expect_exit(0, undisturbed(on, SAVING));
    curves got = take_curves();
    for (int i = 0; i < PT_LENGTH(fields); i++) {
        int count = want->of[i].count;
        cr_assert(count > 0 && got.of[i].count == count, "%s: %s", what, fields[i]);
        cr_expect_arr_eq(got.of[i].values, want->of[i].values, count * sizeof(double), "%s: %s",
                         what, fields[i]);
    }
}

static void expect_stops_in_every_phase(back_end on)
{
    const struct {
        const char *point, *name;
        int number, least_updates, most_updates;
    } cases[] = {
        {IN_START_UP, "SIGTERM", SIGTERM, 0, 2},
        {IN_TRAINING, "SIGUSR1", SIGUSR1, 2, 4},
        {IN_EVALUATION, "SIGTERM", SIGTERM, 4, 4},
        {IN_SAVING, "SIGUSR1", SIGUSR1, 6, 7},
    };
    curves want = whole_run();
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        outcome got = expect_exit(75, signalled(on, cases[i].point, cases[i].number, SAVING));
        int n_updates = metric("lr").count;
        cr_expect(n_updates >= cases[i].least_updates && n_updates <= cases[i].most_updates,
                  "%s: stopped after %d: %s", cases[i].point, n_updates, got.out);
        cr_expect_eq(metric("valid_loss").count, n_updates > 4, "%s", cases[i].point);
        expect_to_continue(on, &want, cases[i].point);
    }
}

Test(stops, threads_stop_in_every_phase_and_continue_to_the_same_bits)
{
    expect_stops_in_every_phase(THREADS);
}

Test(stops, one_signalled_process_stops_all_in_every_phase)
{
    expect_stops_in_every_phase(PROCESSES);
}

Test(stops, a_run_that_is_out_of_time_saves_and_continues)
{
    curves want = whole_run();
    outcome got = expect_exit(75, undisturbed(THREADS, SAVING "train.exit_duration_in_mins=1e-9"));
    expect_contains(got.out, "train.exit_duration_in_mins");
    expect_to_continue(THREADS, &want, "out of time");
    expect_exit(0, undisturbed(THREADS, SAVING "train.exit_duration_in_mins=60"));
}

Test(stops, a_closed_terminal_or_pipe_and_a_schedulers_limit_save_unless_they_are_ignored)
{
    const int numbers[] = {SIGHUP, SIGPIPE, SIGUSR2, SIGXCPU};
    for (int i = 0; i < PT_LENGTH(numbers); i++)
        expect_exit(75, text_of("rm -rf saved; env --default-signal %s",
                                signalled(THREADS, IN_TRAINING, numbers[i], SAVING)));
    expect_exit(0, text_of("ls saved/iter_* && env --ignore-signal=HUP %s",
                           signalled(THREADS, IN_TRAINING, SIGHUP, SAVING)));
}

Test(stops, a_run_whose_log_has_lost_its_reader_saves)
{
    outcome got =
        expect_exit(0, "{ env --default-signal=PIPE " JOB SAVING "train.train_iters=100000 "
                       "logger.log_interval=1; echo $? >status; } | head -1; cat status; ls saved");
    expect_contains(got.out, "\n75\niter_");
}

Test(stops, a_stop_that_saves_nothing_does_not_ask_for_a_requeue)
{
    for (back_end on = THREADS; on <= PROCESSES; on++) {
        outcome got = expect_exit(3, signalled(on, IN_TRAINING, SIGUSR1, ""));
        cr_expect_eq(count_occurrences(got.err, "nothing was saved"), 1, "%s", got.err);
    }
    expect_exit(0, JOB SAVING "train.exit_interval=1");
    expect_exit(3, JOB SAVING "validation.skip_train=true train.exit_duration_in_mins=1e-9");
    expect_exit(3, JOB SAVING "checkpoint.save_optim=false train.exit_duration_in_mins=1e-9");
}

Test(stops, exit_signal_adds_a_signal)
{
    expect_exit(128 + SIGALRM, signalled(THREADS, IN_TRAINING, SIGALRM, SAVING));
    const int numbers[] = {SIGALRM, SIGTERM};
    const char *const names[] = {"SIGALRM", "SIGTERM"};
    for (int i = 0; i < 2; i++) {
        const char *line =
            signalled(THREADS, IN_TRAINING, numbers[i], SAVING "train.exit_signal=SIGALRM");
        expect_contains(expect_exit(75, text_of("rm -rf saved; %s", line)).out, names[i]);
    }
}

Test(stops, without_the_handler_a_signal_kills)
{
    const char *settings = SAVING "train.exit_signal_handler=false";
    expect_exit(128 + SIGTERM, signalled(THREADS, IN_START_UP, SIGTERM, settings));
    expect_exit(128 + SIGTERM, signalled(THREADS, IN_TRAINING, SIGTERM, settings));
}

Test(stops, a_second_interrupt_kills_and_an_ignored_one_stays_so)
{
    const char *once = signalled(THREADS, IN_TRAINING, SIGINT, SAVING);
    const char *twice = signalled(THREADS, text_of(IN_TRAINING " %d", SIGINT), SIGINT, SAVING);
    expect_exit(128 + SIGINT, text_of("env --default-signal=INT %s", twice));
    expect_exit(75, text_of("env --default-signal=INT %s", once));
    expect_exit(0, text_of("env --ignore-signal=INT %s", twice));
}

Test(stops, a_file_size_limit_is_a_failed_write)
{
    expect_contains(expect_exit(3, text_of("ulimit -f 16; %s", undisturbed(THREADS, SAVING))).err,
                    "File too large");
}

Test(stops, a_frozen_process_is_named_with_what_awaits_it)
{
    const char *const points[] = {IN_TRAINING, IN_SAVING};
    for (int i = 0; i < PT_LENGTH(points); i++) {
        outcome got = expect_exit(3, signalled(PROCESSES, points[i], SIGSTOP,
                                               SAVING "dist.distributed_timeout_minutes=0.025"));
        expect_contains(got.err, "timed out after 1.5 s waiting for rank 1 on ");
        expect_contains(got.err, " in the all-");
    }
}

/* mpirun keeps its usual delay before SIGKILL, in which the surviving rank reports. */
Test(stops, the_survivor_of_a_killed_process_says_what_it_awaits)
{
    const char *line = signalled(PROCESSES, IN_TRAINING, SIGKILL, "");
    strstr(line, "sigkill_timeout=0")[strlen("sigkill_timeout=")] = '1';
    outcome got = expect_exit(128 + SIGKILL, line);
    expect_contains(got.err, "got SIGTERM and is still waiting for rank 1 on ");
    expect_contains(got.err, " in the all-");
}

Test(stops, the_tests_try_a_broken_launcher_again_only_if_no_rank_is_left)
{
#define CRASH(rank)                                                                                \
    ": mpirun; echo try >>tries; cat tries; test -e crashed && exit; touch crashed; " rank         \
    "echo PMIx_server_finalize >&2"
    cr_expect_str_eq(shell(CRASH("")).out, "try\ntry\n");
    cr_expect_str_eq(shell("rm tries crashed; " CRASH("PMIX_RANK=1 sleep 60 & sleep 0.1; ")).out,
                     "try\n");
}
