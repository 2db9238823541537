/* Starts jobs on several stand-in GPUs, in each way that a cluster would. */
#pragma once

#include "cli/ptrain.h"
#include "support/files.h"
#include "support/process.h"
#include "support/settings.h"

typedef enum { RANKS, UNDER_MPIRUN, UNDER_SRUN, UNDER_TORCHRUN } start;

#define IMPATIENT " dist.distributed_timeout_minutes=0.025 "
#define STEP "SLURM_JOB_ID=7 SLURM_STEP_ID=2 "
#define MASTER "MASTER_ADDR=job-master-0 MASTER_PORT=23456 "
#define SHARDED FSDP1(optim_grads_params)
#define GRAPHED                                                                                    \
    " model.cuda_graph_impl=full_iteration model.cuda_graph_warmup_steps=1 train.train_iters=9 "   \
    "rng.te_rng_tracker=true rerun_state_machine.check_for_nan_in_loss=false "

/* A script for one task. `variables` may use $task, its number. */
const char *task_script(const char *variables, const char *settings);

/* As srun -K and torchrun: the first task to fail ends the others, and gives the status. */
outcome start_tasks(const char *variables, const char *tasks, const char *script);

outcome srun(int n_tasks, const char *tasks, const char *script);

outcome torchrun(int n_tasks, const char *tasks, const char *script);

outcome run(start how, int ranks, const char *variables, const char *settings);

int count_folders(void);

/* Returns each update's loss and gradient norm, as written. */
const char *expect_trained(outcome job, const char *transport);

void expect_failure(outcome job, int status, const char *part);

const char *host(void);

/* Defines a test for each way of starting that this build has. */
#define TEST_ON_ALL(claim)                                                                         \
    static void claim(start how);                                                                  \
    Test(ranks, claim)                                                                             \
    {                                                                                              \
        claim(RANKS);                                                                              \
    }                                                                                              \
    Test(mpirun, claim, .disabled = !PT_HAVE_PMIX)                                                 \
    {                                                                                              \
        claim(UNDER_MPIRUN);                                                                       \
    }                                                                                              \
    Test(srun, claim)                                                                              \
    {                                                                                              \
        claim(UNDER_SRUN);                                                                         \
    }                                                                                              \
    Test(torchrun, claim)                                                                          \
    {                                                                                              \
        claim(UNDER_TORCHRUN);                                                                     \
    }                                                                                              \
    static void claim(start how)
