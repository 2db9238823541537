/* Which world each way of starting gives, and which ways are refused. */
#include "jobs.h"

static outcome with(const char *variables, int ranks)
{
    return shell("%s " COMM_RANKS " train %d %d ''", variables, ranks, PATIENT_S);
}

/* Runs tasks 0 and 1 side by side, and gives their status only if both have the same. */
static outcome two_tasks(const char *size_variable, const char *task_variable, int ranks)
{
    return shell("task() { %s=2 %s=$1 " COMM_RANKS " train %d %d ''; }; task 1 & task 0; first=$?; "
                 "wait $!; test $? = $first || exit 99; exit $first",
                 size_variable, task_variable, ranks, PATIENT_S);
}

Test(launch, a_bare_command_is_one_rank_even_in_a_batch_script)
{
    expect_done(with("", 0), "1 ranks, 1 here, threads");
    expect_done(with("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_LOCALID=0", 0), "1 ranks");
    expect_done(with("WORLD_SIZE=4", 0), "1 ranks");
}

Test(launch, a_single_task_may_hold_many_ranks)
{
    expect_done(with("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0", 3), "3 ranks, 3 here, threads");
    expect_done(shell(LAUNCH " 1 " COMM_RANKS " train 3 100 ''"), "3 ranks, 3 here, threads");
}

Test(launch, tasks_that_cannot_meet_are_refused_once)
{
    expect_one_error(two_tasks("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", 0), 1, "srun --mpi=pmix");
    expect_one_error(two_tasks("PMI_SIZE", "PMI_RANK", 0), 1, "PMI_SIZE=2");
    expect_one_error(with("WORLD_SIZE=2 RANK=0", 0), 1, "torchrun");
    expect_one_error(with("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=0", 0), 1, "PMIX_*");
}

Test(launch, a_launcher_of_one_task_does_not_hide_another_of_many, .disabled = !PT_HAVE_PMIX)
{
    expect_one_error(with("SLURM_STEP_NUM_TASKS=1 WORLD_SIZE=2 RANK=0", 0), 1, "WORLD_SIZE=2");
    expect_one_error(with("WORLD_SIZE=2 RANK=0 " LAUNCH " 1", 0), 1, "WORLD_SIZE=2");
}

Test(launch, a_second_launcher_of_another_size_is_refused_once, .disabled = !PT_HAVE_MPI)
{
    const char *conflict = "the launcher started 2 tasks, but WORLD_SIZE=8";
    expect_one_error(with("WORLD_SIZE=8 RANK=0 " LAUNCH " 2", 0), 1, conflict);
    expect_one_error(with("WORLD_SIZE=8 RANK=5 SLURM_JOB_ID=7 SLURM_STEP_ID=0 "
                          "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0",
                          0),
                     1, conflict);
    /* mpirun's own daemons may be a step of Slurm's. */
    expect_done(with("WORLD_SIZE=2 RANK=0 SLURM_STEP_NUM_TASKS=3 PMI_SIZE=3 " LAUNCH " 2", 0),
                "2 ranks");
}

Test(launch, ranks_under_a_launcher_of_many_is_a_usage_error, .disabled = !PT_HAVE_PMIX)
{
    expect_one_error(with(LAUNCH " 3", 4), 2, "error: --ranks 4 puts the whole job in one process");
    expect_one_error(two_tasks("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", 4), 2, "--ranks 4");
}

Test(launch, senseless_variables_are_refused_by_name, .disabled = !PT_HAVE_PMIX)
{
    expect_one_error(with("SLURM_STEP_NUM_TASKS=four", 0), 1, "SLURM_STEP_NUM_TASKS=four");
    expect_one_error(with("PMI_SIZE=2 PMI_RANK=5", 0), 1, "PMI_RANK=5 is not among");
    expect_one_error(with("PTRAIN_START_TIMEOUT_S=soon " LAUNCH " 2", 0), 1, "TIMEOUT_S=soon");
}

Test(launch, a_launcher_that_is_gone_is_an_error, .disabled = !PT_HAVE_PMIX)
{
    expect_one_error(with("ASAN_OPTIONS=detect_leaks=0 PMIX_NAMESPACE=gone PMIX_RANK=0", 0), 3,
                     "PMIX_NAMESPACE is set, but");
}

Test(launch, a_task_that_never_arrives_ends_the_job, .disabled = !PT_HAVE_PMIX)
{
    outcome job = shell("PTRAIN_START_TIMEOUT_S=2 " LAUNCH " 3 %s",
                        one_apart(2, "sleep 1000", COMM_RANKS " train 0 100 ''"));
    expect_one_error(job, 3, "timed out after 2 s waiting to hear from rank 2. Check that all 3 ");
}

Test(launch, a_build_without_mpi_names_what_it_lacks, .disabled = PT_HAVE_MPI)
{
    expect_one_error(with(LAUNCH " 2", 0), 1, PT_HAVE_PMIX ? "-Dmpi=enabled" : "-Dpmix=enabled");
}

/* Open MPI 5's library may be loaded in place of 4's, so it does not matter which built this. */
Test(launch, every_build_with_mpi_overrides_pmix_initialized, .disabled = !PT_HAVE_MPI)
{
    expect_contains(shell("nm -D --defined-only " BUILD_ROOT "/ptrain").out, " PMIx_Initialized\n");
}
