/* A save that fails, is killed or stalls at any call loses nothing that was committed. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/output.h"
#include "cli/saving.h"

#define JOB FAULTY SAVES ON_TWO DROPOUT "checkpoint.most_recent_k=1 "
#define ASYNC " checkpoint.async_save=true "
#define DRAFT(update) "saved/.saving-draft-" #update "-0"

typedef struct {
    const char **lines;
    int count;
} trace;

static trace trace_of(const char *job)
{
    expect_exit(0, text_of("FAULT_TRACE=trace %s", job));
    trace calls = {0};
    char *rest = read_file(scratch_path("trace"), NULL);
    for (char *line; *(line = strsep(&rest, "\n"));)
        *PT_PUSH(test_arena(), calls.lines, calls.count) = line;
    return calls;
}

/* Finds the first call from `first` on that begins with `start`. */
static int find(trace calls, int first, const char *start)
{
    for (int i = first; i < calls.count; i++)
        if (strncmp(calls.lines[i], start, strlen(start)) == 0)
            return i;
    return calls.count;
}

static void start_again(void)
{
    pt_error err;
    assert_ok(pt_output_remove(scratch_path("saved"), &err), err);
    assert_ok(pt_output_remove(scratch_path("metrics.jsonl"), &err), err);
}

static int newest_committed(void)
{
    int newest = 0;
    for (const char *at = names_in("saved"); (at = strstr(at, "iter_")); at++)
        newest = (int)strtol(at + strlen("iter_"), NULL, 10);
    return newest;
}

/* Of three updates' saves, the first has nothing to replace, and the third's calls are those of the
 * second. So this strikes from `first_save` through the second. */
static void strike_each_call(const char *job, int first_save, bool kills)
{
    /* On a disk, most of the time would go on waiting for it. */
    if (access("/dev/shm", W_OK) == 0)
        setenv("TMPDIR", "/dev/shm", false);
    trace calls = trace_of(text_of("%s train.exit_interval=2", job));
    start_again();
    expect_exit(0, text_of("%s && mv saved whole", job));
    const char *want = curve();
    int first = find(calls, 0, text_of("make saved/.saving-draft-%d", first_save)), n_struck = 0;
    int committed[] = {find(calls, 0, "rename " DRAFT(1) " "),
                       find(calls, 0, "rename " DRAFT(2) " ")};
    for (int i = first; i < calls.count; i++) {
        const char *call = calls.lines[i];
        if (strcmp(call, "make saved") == 0)
            continue;
        int nth = 1, cause = i % 2 ? ENOSPC : EIO;
        for (int earlier = 0; earlier < i; earlier++)
            nth += strcmp(calls.lines[earlier], call) == 0;
        start_again();
        outcome struck =
            expect_exit(kills ? 128 + SIGKILL : 3,
                        text_of("FAULT=%s FAULT_AT='%d %s' %s; exit $?",
                                kills ? "kill" : text_of("%d", cause), nth, call, job));
        cr_expect(kills || (count_occurrences(struck.err, "ptrain: ") == 1 &&
                            strstr(struck.err, strerror(cause))),
                  "%s: %s", call, struck.err);

        /* Only rank 0's calls are ordered with respect to its commit. */
        bool may_lead = strstr(call, "make") || strstr(call, "00001.") || strstr(call, "/1.index");
        int newest = newest_committed();
        cr_expect_geq(newest, may_lead ? 0 : (i > committed[0]) + (i > committed[1]), "%s", call);
        cr_expect_geq(newest, count_occurrences(struck.out, "saved \""), "%s", call);
        outcome repeated = expect_exit(0, job);
        cr_expect_eq(resumed_after(repeated), newest, "%s", call);
        cr_expect_null(strstr(repeated.err, "ptrain: "), "%s: %s", call, repeated.err);
        cr_expect_str_eq(curve(), want, "%s", call);
        cr_expect_str_eq(names_in("saved"), "iter_0000003", "%s", call);
        expect_same_shards("saved/iter_0000003", "whole/iter_0000003");
        n_struck++;
    }
    enum { CALLS_TO_SAVE = 25, CALLS_TO_DELETE = 6 };
    cr_expect_geq(n_struck, (3 - first_save) * CALLS_TO_SAVE + CALLS_TO_DELETE);
}

Test(save_faults, a_save_that_fails_at_any_call_resumes)
{
    strike_each_call(JOB, 1, false);
}

Test(save_faults, a_save_that_is_killed_at_any_call_resumes)
{
    strike_each_call(JOB, 1, true);
}

Test(save_faults, an_asynchronous_save_that_fails_at_any_call_resumes)
{
    strike_each_call(JOB ASYNC, 2, false);
}

Test(save_faults, an_asynchronous_save_that_is_killed_at_any_call_resumes)
{
    strike_each_call(JOB ASYNC, 2, true);
}

/* Expects the first calls that begin with each of `starts` to come in that order. */
static void expect_order(trace calls, const char *const *starts)
{
    for (int at = 0; *starts; starts++) {
        bool recurs = strcmp(*starts, "sync saved") == 0 || strstr(*starts, "metrics");
        int next = find(calls, recurs ? at : 0, *starts);
        while (recurs && next < calls.count && strcmp(calls.lines[next], *starts) != 0)
            next++;
        cr_assert(next >= at && next < calls.count, "\"%s\" is missing or early", *starts);
        at = next;
    }
}

Test(save_faults, all_is_durable_before_it_is_committed_and_that_before_anything_is_deleted)
{
    write_text("imported.yaml",
               "checkpoint: {pretrained_checkpoint: " ORACLES "/train/gpt2/model}\n"
               "train: {train_iters: 2, global_batch_size: 2, micro_batch_size: 1}\n"
               "model: {seq_length: 8}\noptimizer: {lr: 0.01}\n");
    trace calls = trace_of(
        BUILD_ROOT "/tests/cli/ptrain-faulty run imported.yaml" TINY_DATA DISTOPT SAVES ON_TWO ASYNC
                   "checkpoint.most_recent_k=1 logger.metrics_path=logs/metrics --device cpu");
    const char *committing = "rename " DRAFT(2) " saved/iter_0000002";
    int committed = find(calls, 0, committing), named = committed;
    while (named > 0 && strcmp(calls.lines[named], "sync " DRAFT(2)) != 0)
        named--;
    const char *names = names_in("saved/iter_0000002");
    cr_assert_str_eq(
        names, "imported.config.json manifest.json part-00000.safetensors part-00001.safetensors");
    for (char *rest = text_of("%s", names), *name; (name = strsep(&rest, " "));) {
        int synced = find(calls, 0, text_of("sync " DRAFT(2) "/%s", name));
        cr_expect_lt(synced, named, "%s", name);
        cr_expect_eq(find(calls, synced, text_of("write " DRAFT(2) "/%s", name)), calls.count);
    }
    expect_order(calls, (const char *[]){"sync " DRAFT(2) "/part-00001",
                                         "rename " DRAFT(2) "/1.index~", NULL});
    expect_order(calls, (const char *[]){"create logs/metrics", "sync logs", NULL});
    expect_order(calls, (const char *[]){"create " DRAFT(2) "/part-00000", "sync logs/metrics",
                                         committing, "sync saved", "rename saved/iter_0000001 ",
                                         "sync saved", "delete saved/.saving-old", NULL});
}

#define STALLED_AT(call) "FAULT=stall FAULT_AT='1 " call "' "

Test(save_faults, a_stalled_writer_neither_holds_up_nor_sees_training_and_the_next_save_waits)
{
#define SEVEN FAULTY SAVES ON_TWO "train.train_iters=7 checkpoint.save_interval=3 "
    expect_exit(0, SEVEN "&& mv saved whole && rm metrics.jsonl");
    const char *out =
        expect_exit(
            0, STALLED_AT("create " DRAFT(3) "/part-00001.safetensors") SEVEN ASYNC
            ">log &" UNTIL("grep -qs 'iteration\": 6' metrics.jsonl") "sleep 0.3; wc -l "
                                                                      "<metrics.jsonl; LC_ALL=C ls "
                                                                      "-A saved; touch go; wait $!")
            .out;
    cr_expect_str_eq(out, "6\n.lock\n.saving-draft-3-0\n");
    cr_assert_str_eq(names_in("saved"), "iter_0000003 iter_0000006 iter_0000007");
    expect_same_shards("saved/iter_0000003", "whole/iter_0000003");
    expect_same_shards("saved/iter_0000006", "whole/iter_0000006");
}

Test(save_faults, a_file_system_that_never_answers_ends_the_job)
{
    outcome got = expect_exit(3, STALLED_AT("sync " DRAFT(2) "/part-00000.safetensors") FAULTY SAVES
                              "dist.distributed_timeout_minutes=0.02");
    expect_contains(got.err, "took longer than dist.distributed_timeout_minutes=0.02");
    cr_expect_eq(resumed_after(expect_exit(0, QUICK SAVES)), 1);
}

Test(save_faults, a_full_disk_gets_its_space_back)
{
    expect_exit(
        3, text_of("FAULT=%d FAULT_AT='1 write " DRAFT(2) "/part-00001.safetensors' " JOB, ENOSPC));
    cr_expect_str_eq(names_in("saved"), "iter_0000001");
}

Test(save_faults, an_old_file_that_is_in_use_does_not_end_the_run)
{
    expect_exit(
        0, text_of("FAULT=%d FAULT_AT='1 delete saved/.saving-old-1/manifest.json' " JOB, EBUSY));
    cr_expect_str_eq(names_in("saved"), ".saving-old-1 iter_0000003");
    expect_exit(0, JOB);
    cr_expect_str_eq(names_in("saved"), "iter_0000003");
}

Test(save_faults, the_shard_of_a_rank_that_outlived_its_job_is_not_taken)
{
    expect_exit(0, JOB "&& mv saved whole");
    expect_exit(0, "FAULT=kill FAULT_AT='1 sync metrics.jsonl' " JOB
                   "rng.seed=5; mv saved late; rm metrics.jsonl");
    const char *out =
        expect_exit(0, "FAULT_JOB=1 " STALLED_AT("make saved/.saving-draft-1-1") JOB
                    ">log &" UNTIL("test -e stalled") "mv late/.saving-draft-1-0 saved; sleep 0.2; "
                                                      "ls saved; touch go; wait $!")
            .out;
    cr_expect_str_empty(out);
    expect_same_shards("saved/iter_0000003", "whole/iter_0000003");
}

Test(save_faults, a_second_job_is_refused_before_it_touches_anything_and_evaluating_needs_no_lock)
{
#define EVALUATED " dataset.split=8,1,1 validation.eval_iters=1 "
    outcome got = expect_exit(
        0, STALLED_AT("sync " DRAFT(2) "/manifest.json") JOB EVALUATED
        ">log &" UNTIL("test -e stalled") "cp metrics.jsonl before; " JOB
                                          "2>refusal; echo $?; cmp before metrics.jsonl; ls " DRAFT(
                                              2) "/manifest.json; " JOB EVALUATED
                                                 "validation.skip_train=true >evaluation; echo $?; "
                                                 "touch go; wait $!");
    cr_expect_str_eq(got.out, "1\n" DRAFT(2) "/manifest.json\n0\n");
    expect_contains(read_file(scratch_path("refusal"), NULL), "another job is saving to \"saved\"");
    expect_contains(read_file(scratch_path("evaluation"), NULL), "after update 1");
    cr_expect(metric("loss").count == 3 && metric("valid_loss").count == 2, "%s", curve());
}

Test(save_faults, evaluating_before_the_first_checkpoint_is_refused_and_spares_the_metrics)
{
    outcome got = expect_exit(0, STALLED_AT("sync " DRAFT(1) "/manifest.json") JOB
                              ">log &" UNTIL("test -e stalled") JOB EVALUATED
                              "validation.skip_train=true; touch go; wait $!");
    expect_contains(got.err, "\"saved\" has no checkpoint");
    cr_expect_eq(metric("loss").count, 3);
}
