/* Starts comm-ranks on either back end, and judges how it ended. */
#pragma once

#include "support/files.h"
#include "support/process.h"

typedef enum { THREADS, PROCESSES } back_end;

/* This time-out is longer than shell() lets a command run, so a job that sits it out fails its
 * test. */
#define PATIENT_S 1000

static inline outcome play(back_end on, int ranks, const char *scenario, const char *culprits,
                           double timeout_s)
{
    if (on == THREADS)
        return shell(COMM_RANKS " %s %d %g '%s'", scenario, ranks, timeout_s, culprits);
    return shell(LAUNCH " %d " COMM_RANKS " %s 0 %g '%s'", ranks, scenario, timeout_s, culprits);
}

static inline void expect_done(outcome job, const char *summary)
{
    cr_expect_eq(job.status, 0, "status %d: %s", job.status, job.err);
    cr_expect_eq(count_occurrences(job.out, "done: "), 1, "%s", job.out);
    expect_contains(job.out, summary);
}

/* Every process that got as far as printing its status must have this one. */
static inline void expect_one_error(outcome job, int status, const char *part)
{
    cr_expect_eq(job.status, status, "status %d: %s", job.status, job.err);
    cr_expect_eq(count_occurrences(job.err, "error: "), 1, "%s", job.err);
    cr_expect_eq(count_occurrences(job.out, "status "),
                 count_occurrences(job.out, text_of("status %d", status)), "%s", job.out);
    expect_contains(job.err, part);
}

/* Defines one test for each back end. */
#define TEST_ON_BOTH(claim)                                                                        \
    static void claim(back_end on);                                                                \
    Test(threads, claim)                                                                           \
    {                                                                                              \
        claim(THREADS);                                                                            \
    }                                                                                              \
    Test(mpi, claim, .disabled = !PT_HAVE_MPI)                                                     \
    {                                                                                              \
        claim(PROCESSES);                                                                          \
    }                                                                                              \
    static void claim(back_end on)
