/* Finds out what started this process, and how many others it started. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef struct {
    int task, n_tasks, node_tasks;
    enum { PT_NO_CHANNEL, PT_BY_PMIX, PT_BY_FILES } channel; /* How several tasks meet. */
    bool is_mpirun, is_prrte; /* PRRTE starts the tasks of Open MPI 5's mpirun. */
    /* The launcher is torchrun, or another that sets RANK, WORLD_SIZE and MASTER_ADDR. */
    bool is_torchrun;
    int local_rank; /* Such a launcher's LOCAL_RANK, or 0. */
    char pmix_name[256];

    /* Identifies this launch, and is safe in a file name. It is unique across requeues, but under
     * torchrun a restart has the same. */
    char start_name[64];
} pt_launcher;

/* Sets `*out` whatever the outcome. Several tasks that cannot find each other are an error, whose
 * message every task gets. `ranks` is --ranks, or 0 without it. */
pt_status pt_launcher_open(pt_launcher *out, int ranks, pt_error *err);

/* Refuses tasks that can meet, but whose environment shows another launcher of another size. */
pt_status pt_launcher_check_rivals(const pt_launcher *launcher, pt_error *err);

/* Refuses more than one rank a task under a launcher of several. */
pt_status pt_launcher_check_ranks(const pt_launcher *launcher, int ranks, pt_error *err);

/* Refuses tasks that cannot start MPI, saying that `who` need it. */
pt_status pt_launcher_check_mpi(const pt_launcher *launcher, const char *who, pt_error *err);

/* Exits, and has a PMIx launcher end every task, frozen ones too. */
_Noreturn void pt_launcher_end_job(const pt_launcher *launcher, pt_status status);

void pt_launcher_close(pt_launcher *launcher);
