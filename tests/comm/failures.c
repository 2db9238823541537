/* How a job ends when ranks fail, fall out of step, freeze or die. */
#include <unistd.h>

#include "jobs.h"

/* This time-out is short, yet long enough for healthy ranks on a busy machine. */
#define IMPATIENT_S 1.5

static const char *named(back_end on, int rank)
{
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    return on == THREADS ? text_of("rank %d", rank) : text_of("rank %d on %s", rank, host);
}

TEST_ON_BOTH(a_failing_rank_ends_the_job_with_its_own_status_and_message)
{
    const char *scenarios[] = {"fail@start", "slow-to-print,fail@middle", "fail@end"};
    for (int i = 0; i < 3; i++) {
        outcome job = play(on, 4, scenarios[i], "2", PATIENT_S);
        expect_one_error(job, 1, text_of("error: %s: disk 2 is on fire\n", named(on, 2)));
        cr_expect_eq(count_occurrences(job.out, "status 1"), on == THREADS ? 1 : 4);
    }
}

TEST_ON_BOTH(the_lowest_of_several_failing_ranks_speaks)
{
    expect_one_error(play(on, 4, "fail@start", "13", PATIENT_S), 1,
                     text_of("error: %s: disk 1 is on fire\n", named(on, 1)));
}

TEST_ON_BOTH(no_rank_is_named_when_all_fail)
{
    expect_one_error(play(on, 3, "fail@start", "012", PATIENT_S), 1, "error: disk 0 is on fire\n");
}

Test(threads, no_rank_is_named_in_a_world_of_one)
{
    expect_one_error(play(THREADS, 1, "fail@middle", "0", PATIENT_S), 1, "error: disk 0 is on");
}

TEST_ON_BOTH(a_mismatch_names_the_ranks_that_differ_from_most)
{
    const char *cases[][2] = {
        {"other-kind", "reduce-scatter of gradients (100,000 fp32)"},
        {"other-type", "all-reduce of gradients (100,000 bf16)"},
        {"other-count", "all-reduce of gradients (0 fp32)"},
        {"other-subject", "all-reduce of weights (100,000 fp32)"},
        {"other-reduction", "all-reduce of gradients (100,000 fp32, for the largest)"},
    };
    for (int i = 0; i < 5; i++)
        expect_one_error(
            play(on, 3, cases[i][0], "0", PATIENT_S), 3,
            text_of("%s fell out of step with group \"all\": rank 0 posted the %s, but "
                    "rank 1 posted the all-reduce of gradients (100,000 fp32)",
                    named(on, 0), cases[i][1]));
}

TEST_ON_BOTH(the_ends_of_a_message_must_agree)
{
    const char *cases[][2] = {
        {"botch:tag", "1,000 fp32, tag 7"},
        {"botch:type", "1,000 bf16, tag 6"},
        {"botch:count", "140,001 fp32, tag 6"},
    };
    for (int i = 0; i < 3; i++)
        expect_one_error(play(on, 4, cases[i][0], "1", PATIENT_S), 3,
                         text_of("in group \"parity\": rank 1 sent activations (%s), but rank 3 "
                                 "expected activations (1,000 fp32, tag 6)",
                                 cases[i][1]));
}

TEST_ON_BOTH(the_members_of_an_all_to_all_must_agree_on_the_shares)
{
    expect_one_error(
        play(on, 4, on == THREADS ? "staged-botch:shares" : "botch:shares", "3", PATIENT_S), 3,
        "group \"parity\": rank 3 posted the all-to-all of tokens (10 fp32), but rank "
        "1 posted it with other shares");
}

TEST_ON_BOTH(a_failing_rank_ends_the_wait_for_its_message)
{
    expect_one_error(play(on, 4, "botch:failure", "1", PATIENT_S), 1, "the disk is on fire");
}

TEST_ON_BOTH(a_time_out_names_the_message_and_its_peer)
{
    expect_one_error(play(on, 4, "botch:absence", "1", IMPATIENT_S), 3,
                     text_of("timed out after 1.5 s waiting for %s in the exchange of activations "
                             "(1,000 fp32; tag 6 from rank 1) in group \"parity\"",
                             named(on, 1)));
}

Test(threads, a_send_does_not_end_before_it_is_received)
{
    expect_one_error(play(THREADS, 4, "botch:direction", "3", IMPATIENT_S), 3, "tag 6 to rank ");
}

Test(threads, a_cause_is_told_even_if_the_device_kept_an_echo_from_another_stream)
{
    expect_one_error(play(THREADS, 3, "echo-wins", "1", PATIENT_S), 3, "rank 1 fell out of step");
}

Test(threads, a_long_list_of_ranks_is_cut_short)
{
    expect_one_error(play(THREADS, 14, "other-type", "123456", PATIENT_S), 3,
                     "rank 1, rank 2, rank 3, rank 4 and 2 more fell out of step");
}

TEST_ON_BOTH(a_time_out_names_the_collective_and_the_frozen_rank)
{
    /* Rank 0 is in no subgroup with rank 3, yet gets stuck behind those that are. */
    outcome job = play(on, 4, "freeze@middle", "3", IMPATIENT_S);
    expect_one_error(job, 3, "timed out after 1.5 s waiting for rank ");
    expect_contains(job.err, " in the all-reduce of ");
    expect_contains(job.err, text_of("; there is no answer from %s\n", named(on, 3)));
}

TEST_ON_BOTH(a_rank_that_freezes_after_the_last_collective_fails_the_job)
{
    expect_one_error(play(on, 2, "freeze@end", "0", IMPATIENT_S), 3,
                     text_of("timed out after 1.5 s waiting to hear from %s\n", named(on, 0)));
}

TEST_ON_BOTH(a_rank_may_work_on_after_the_others_have_finished)
{
    outcome job = play(on, 2, "slow-to-end", "0", PATIENT_S);
    expect_done(job, "2 ranks");
    expect_contains(job.out, "saved");
}

Test(mpi, a_process_that_is_stopped_before_it_trains_is_named, .disabled = !PT_HAVE_MPI)
{
    const char *cases[][2] = {{"stop@agree", "waiting to hear from"},
                              {"stop@connect", "to start MPI; there is no answer from"}};
    for (int i = 0; i < 2; i++)
        expect_one_error(shell("PTRAIN_START_TIMEOUT_S=%g " LAUNCH " 3 " COMM_RANKS " %s 0 %d 1",
                               IMPATIENT_S, cases[i][0], PATIENT_S),
                         3, text_of("%s %s", cases[i][1], named(PROCESSES, 1)));
}

Test(mpi, a_process_that_is_stopped_as_the_job_closes_fails_it, .disabled = !PT_HAVE_MPI)
{
    outcome job = play(PROCESSES, 2, "stop@close", "1", IMPATIENT_S);
    cr_expect_eq(job.status, 3, "%s", job.err);
    expect_contains(job.err, "not all of its 2 tasks ended within");
}

Test(mpi, a_killed_rank_is_named_where_the_launcher_lets_the_others_live, .disabled = !PT_HAVE_MPI)
{
    /* The shell hides the death from mpirun, which would otherwise end the job by itself. */
    outcome job =
        shell(LAUNCH " 3 sh -c '" COMM_RANKS " die@start 0 %g 1 || exec sleep 100'", IMPATIENT_S);
    expect_one_error(
        job, 3,
        text_of("waiting for %s in the all-gather of the members of \"all\"", named(PROCESSES, 1)));
}

Test(threads, a_thread_that_cannot_start_is_an_error)
{
    expect_one_error(play(THREADS, 4, "no-threads", "", PATIENT_S), 3,
                     "could not start a thread for rank 0 of 4");
}

Test(mpi, one_failed_preparation_stops_every_process, .disabled = !PT_HAVE_MPI)
{
    expect_one_error(play(PROCESSES, 3, "fail@agree", "1", PATIENT_S), 1,
                     text_of("error: %s: disk 1 is on fire\n", named(PROCESSES, 1)));
}

Test(mpi, processes_must_share_a_build_and_a_configuration, .disabled = !PT_HAVE_MPI)
{
    const char *between = text_of("%s and %s.", named(PROCESSES, 0), named(PROCESSES, 2));
    expect_one_error(play(PROCESSES, 3, "other-build", "2", PATIENT_S), 1,
                     text_of("the build of ptrain differs between %s", between));
    expect_one_error(play(PROCESSES, 3, "other-config", "2", PATIENT_S), 1,
                     text_of("the configuration differs between %s", between));
}
