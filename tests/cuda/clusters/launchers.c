/* Jobs on several GPUs: each way of starting, and the choice of GPU. */
#include <sched.h>

#include "cuda/clusters/jobs.h"

/* A sum of two is the same in any order, so NCCL and the staged back end give the same bits. */
TEST_ON_ALL(ranks_with_a_gpu_each_train_as_those_that_share_one)
{
    outcome sharing = run(RANKS, 2, "", SHARDED);
    const char *wanted = expect_trained(sharing, "a world of 2 over threads");
    expect_contains(sharing.err, "share a GPU");
    /* MPI could not start without a way to send. */
    outcome job = run(how, 2, "STANDIN_GPUS=3 OMPI_MCA_pml=none", SHARDED);
    cr_expect_str_eq(expect_trained(job, "a world of 2 over nccl"), wanted);
    expect_contains(job.err, "rank 0 on GPU 0\n");
    expect_contains(job.err, "rank 1 on GPU 1\n");
}

Test(mpirun, tasks_that_share_a_gpu_go_through_mpi, .disabled = !PT_HAVE_MPI)
{
    const char *wanted = expect_trained(run(RANKS, 2, "", SHARDED), "over threads");
    cr_expect_str_eq(expect_trained(run(UNDER_MPIRUN, 2, "", SHARDED), "over mpi"), wanted);
}

Test(srun, verify_checks_the_allocation_over_nccl)
{
    const char *script =
        write_text("task.sh", "STANDIN_GPUS=2 TMPDIR=. exec " BUILD_ROOT
                              "/tests/cuda/ptrain verify " TINY_FILE SHARDED
                              "model.num_layers=1 model.num_attention_heads=2 --device cuda\n");
    outcome job = srun(2, "0 1", script);
    cr_expect_eq(job.status, 0, "status %d: %s%s", job.status, job.out, job.err);
    expect_contains(job.out, "cuda; a world of 2 over nccl");
    cr_expect_eq(count_occurrences(job.out, "\nverified "), 1);
    cr_expect_str_empty(shell("find . -name '*ptrain-*'").out);
}

Test(srun, tasks_that_share_a_gpu_or_have_none_are_refused)
{
    expect_failure(run(UNDER_SRUN, 2, "", ""), 1,
                   "share a GPU (rank 0 and 1 more). Use srun --mpi=pmix");
    expect_failure(run(UNDER_SRUN, 2, "", "--device cpu"), 1, "not CPU ranks. Use srun --mpi=pmix");
}

Test(srun, each_task_takes_a_gpu_of_its_own_however_it_is_bound)
{
    outcome job = run(UNDER_SRUN, 2, "STANDIN_FIRST=$((5 - task))", "");
    expect_trained(job, "over nccl");
    expect_contains(job.err, "rank 1 on GPU 4\n");
    /* Tasks go to two sockets by turns, and each sees its socket's two GPUs. */
    job = run(UNDER_SRUN, 4, "STANDIN_GPUS=2 STANDIN_FIRST=$((task % 2 * 2))", "");
    expect_trained(job, "over nccl");
    expect_contains(job.err, "rank 2 on GPU 1\n");
}

Test(srun, tasks_that_cannot_see_their_neighbours_gpus_get_advice_before_nccl_fails)
{
    outcome job = run(UNDER_SRUN, 2, "STANDIN_CONFINED=1 STANDIN_FIRST=$task", "");
    expect_failure(job, 3, "NCCL failed in the start");
    cr_expect_eq(count_occurrences(job.err, "use --gpus-per-node or --gpu-bind=none"), 1);
    job = run(UNDER_SRUN, 2, "STANDIN_CONFINED=1 STANDIN_GPUS=2", "");
    expect_trained(job, "over nccl");
    cr_expect(!strstr(job.err, "warning"), "%s", job.err);
}

Test(srun, tasks_with_one_core_are_warned_only_between_nodes)
{
    const char *pinned = text_of("taskset -c %d", sched_getcpu());
    outcome job = run(UNDER_SRUN, 2, text_of("NCCL_HOSTID=node$task %s", pinned), "");
    cr_expect_eq(count_occurrences(job.err, "has 1 of the 4 cores that NCCL wants"), 1, "%s",
                 job.err);
    job = run(UNDER_SRUN, 2, text_of("STANDIN_GPUS=2 %s", pinned), "");
    cr_expect(job.status == 0 && !strstr(job.err, "warning"), "%s", job.err);
}

Test(srun, one_rank_reads_the_notes_for_all)
{
    outcome job = run(UNDER_SRUN, 4, "STANDIN_GPUS=4 SPY_NOTES=1", "");
    expect_trained(job, "over nccl");
    cr_expect_eq(count_occurrences(job.err, "reads the note 0."), 3, "%s", job.err);
}

Test(srun, a_file_system_that_stalls_does_not_stall_training)
{
    outcome job = run(UNDER_SRUN, 2, "STANDIN_GPUS=2 SPY_STALL=1 SPY_LATE_S=1", "");
    expect_trained(job, "over nccl");
    expect_contains(job.err, "the file system stalls");
}

Test(mpirun, tasks_must_agree_on_the_device, .disabled = !PT_HAVE_PMIX)
{
    expect_failure(run(UNDER_MPIRUN, 2, "", "--device $([ $task = 0 ] && echo cuda || echo cpu)"),
                   1, text_of("cuda for rank 0 on %s, but cpu for rank 1 on", host()));
}

Test(srun, one_task_with_an_unusable_gpu_stops_all)
{
    expect_failure(run(UNDER_SRUN, 2, "STANDIN_GPUS=$((2 - 2 * task))", ""), 1,
                   text_of("rank 1 on %s: --device cuda: CUDA needs a GPU", host()));
}

Test(srun, a_task_that_never_arrives_is_named)
{
    expect_failure(
        srun(3, "0 2", task_script("PTRAIN_START_TIMEOUT_S=2", "train.global_batch_size=3")), 3,
        "timed out after 2 s waiting to hear from rank 1. Check that all 3");
}

Test(srun, what_a_killed_start_leaves_is_private_and_never_misleads)
{
    const char *script = task_script("STANDIN_GPUS=2", "");
    outcome killed = shell(STEP "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 sh %s & "
                                "until [ -e .ptrain-7.2-*/0.0 ]; do sleep 0.05; done; kill -9 $!; "
                                "stat -c %%a .ptrain-*/ .ptrain-*/*",
                           script);
    cr_expect_str_eq(killed.out, "700\n600\n");
    outcome requeued = srun(2, "0 1", task_script("SLURM_RESTART_COUNT=1 STANDIN_GPUS=2", ""));
    cr_expect_eq(requeued.status, 0, "%s", requeued.err);
    expect_failure(srun(2, "0", task_script("", "")), 3, "an earlier run has left its files there");
}

Test(srun, a_folder_that_was_opened_to_other_users_is_refused)
{
    const char *script = task_script("STANDIN_GPUS=2", "");
    shell(STEP "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 sh %s & "
               "until [ -e .ptrain-7.2-*/0.0 ]; do sleep 0.05; done; kill -9 $!; "
               "rm .ptrain-*/*; chmod g+w .ptrain-*",
          script);
    outcome job = srun(2, "0", script);
    cr_expect_eq(job.status, 3, "%s", job.err);
    expect_contains(job.err, "it is not private to this user");
    cr_expect_eq(count_folders(), 1);
}

/* NFS does so with root_squash, and so do the usual volumes of the large clouds. */
Test(torchrun, ranks_meet_on_a_volume_that_chooses_the_owner_and_mode_of_every_file)
{
    expect_trained(run(UNDER_TORCHRUN, 2, "STANDIN_GPUS=2 SPY_SQUASH=1", ""), "over nccl");
}

Test(torchrun, the_first_rank_of_a_node_says_why_it_waits)
{
    const char *script = task_script("PTRAIN_START_TIMEOUT_S=1", "");
    const char *advice = "to train alone, unset RANK and WORLD_SIZE";
    cr_expect_eq(count_occurrences(torchrun(2, "0", script).err, advice), 1);
    cr_expect_eq(count_occurrences(torchrun(2, "1", script).err, advice), 0);
    cr_expect_eq(count_occurrences(shell(MASTER "WORLD_SIZE=2 RANK=1 sh %s", script).err, advice),
                 1);
}

Test(torchrun, a_rank_that_never_arrives_is_named)
{
    const char *script = task_script("PTRAIN_START_TIMEOUT_S=2", "train.global_batch_size=3");
    expect_failure(torchrun(3, "0 2", script), 3,
                   "timed out after 2 s waiting to hear from rank 1. Check that all 3");
    expect_failure(torchrun(3, "1", script), 3, "timed out after 2 s waiting to hear from rank 0");
}

Test(torchrun, pods_that_share_no_folder_each_say_so)
{
    const char *script = task_script("PTRAIN_START_TIMEOUT_S=1", "");
    outcome job = shell("for task in 0 1; do mkdir pod$task; (cd pod$task; " MASTER
                        "WORLD_SIZE=2 RANK=$task sh %s; echo status $?) & done; wait; rmdir pod?",
                        script);
    cr_expect_eq(job.status, 0, "%s", job.err);
    cr_expect_str_eq(job.out, "status 3\nstatus 3\n");
    cr_expect_eq(count_occurrences(job.err, " working directory"), 2, "%s", job.err);
}

Test(torchrun, a_pod_that_fails_before_rank_0_arrives_gives_its_own_cause)
{
    expect_failure(torchrun(2, "1", task_script("STANDIN_GPUS=0", "")), 1, "CUDA needs a GPU");
}

/* Rank 2 never came to the first launch, so that one's folder has room for its note. */
Test(torchrun, a_restart_with_the_same_variables_is_not_misled_by_a_killed_launch)
{
    const char *script = task_script("STANDIN_GPUS=3", "train.global_batch_size=3");
    shell("export " MASTER "WORLD_SIZE=3; RANK=0 sh %s & first=$!; RANK=1 sh %s & "
          "until [ -e .ptrain-*/0.1 ]; do sleep 0.05; done; kill -9 $first $!",
          script, script);
    outcome job = start_tasks(MASTER "WORLD_SIZE=3 RANK=$task", "2 1 0", script);
    cr_expect_eq(job.status, 0, "%s", job.err);
    expect_contains(job.out, "a world of 3 over nccl");
}

Test(torchrun, its_tasks_ignore_the_launcher_that_started_it)
{
    expect_trained(run(UNDER_TORCHRUN, 2,
                       "STANDIN_GPUS=2 TORCHELASTIC_RUN_ID=none PMIX_NAMESPACE=outer " STEP
                       "SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=0",
                       ""),
                   "a world of 2 over nccl");
}

Test(torchrun, local_rank_chooses_the_gpu)
{
    outcome job = run(UNDER_TORCHRUN, 2, "STANDIN_GPUS=4 LOCAL_RANK=$((3 - task))", "");
    expect_trained(job, "over nccl");
    expect_contains(job.err, "rank 0 on GPU 3\n");
    expect_contains(job.err, "rank 1 on GPU 2\n");
}

Test(torchrun, ranks_share_a_card_over_nccl_only_under_different_host_ids)
{
    expect_trained(run(UNDER_TORCHRUN, 2, "NCCL_HOSTID=rank$task", ""), "a world of 2 over nccl");
    expect_failure(run(UNDER_TORCHRUN, 2, "NCCL_HOSTID=same", ""), 1,
                   "share a GPU (rank 0 and 1 more). Use mpirun");
}
