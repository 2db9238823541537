/* Turns the ranks' outcomes into the job's: one status, and one rank's message. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "comm/collectives/waiting.h"

/* How long ranks get to stop by themselves once the cause of a failure is known. */
#define PT_GRACE_S 3.0

/* How a rank ended a step. The rank with the highest value prints the job's message. */
typedef enum {
    PT_SILENT, /* The rank has not been heard from. */
    PT_SUCCEEDED,
    PT_ECHOED, /* The rank failed without a message, because another had. */
    PT_LOST_PEER,
    PT_CAUSED,
} pt_standing;

typedef struct {
    pt_standing standing;
    pt_status status;
} pt_verdict;

pt_verdict pt_verdict_of(pt_status status, const pt_error *err, bool lost_peer);

/* The verdicts that have come in. The job fills in the first four fields and zeroes the rest. */
typedef struct {
    int world_size;
    pt_verdict *verdicts; /* One for each rank, zeroed. */
    const pt_host *hosts;
    double timeout_s;

    int n_heard;
    int speaker; /* The lowest rank among those with the strongest standing. */
    pt_wait since_first, since_cause;
} pt_verdict_tally;

void pt_tally_add(pt_verdict_tally *tally, int rank, pt_verdict verdict);

/* Says whether to go on waiting for verdicts. Call it several times a second: it keeps the time. */
bool pt_tally_is_open(pt_verdict_tally *tally);

/* Returns the job's status. `err` comes in as the speaker's own, and leaves as the job's. */
pt_status pt_tally_conclude(const pt_verdict_tally *tally, pt_error *err);
