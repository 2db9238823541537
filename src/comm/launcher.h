/* Finds out what started this process, and how many others it started. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef struct {
    int task, n_tasks, node_tasks;
    bool connected; /* To a PMIx launcher of several tasks. */
} pt_launcher;

/* Sets `*out` whatever the outcome. Several tasks that cannot find each other are an error, whose
 * message every task gets. `ranks` is --ranks, or 0 without it. */
pt_status pt_launcher_open(pt_launcher *out, int ranks, pt_error *err);

/* Refuses more than one rank a task under a launcher of several. */
pt_status pt_launcher_check_ranks(const pt_launcher *launcher, int ranks, pt_error *err);

/* Has a connected launcher end every task, frozen ones too. */
_Noreturn void pt_launcher_end_job(pt_status status);

void pt_launcher_close(pt_launcher *launcher);
