/* Jobs on several GPUs: each way of starting, the choice of GPU, NCCL's keys, and failures. */
#include <glob.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/ptrain.h"
#include "support/files.h"
#include "support/process.h"
#include "support/settings.h"

typedef enum { RANKS, UNDER_MPIRUN, UNDER_SRUN, UNDER_TORCHRUN } start;

#define IMPATIENT " dist.distributed_timeout_minutes=0.025 "
#define STEP "SLURM_JOB_ID=7 SLURM_STEP_ID=2 "
#define MASTER "MASTER_ADDR=job-master-0 MASTER_PORT=23456 "
#define SHARDED FSDP1(optim_grads_params)

/* A script for one task. `variables` may use $task, its number. */
static const char *task_script(const char *variables, const char *settings)
{
    return write_text(
        "task.sh",
        text_of("task=${PMIX_RANK:-${RANK:-${SLURM_PROCID:-0}}}\n"
                "exec env ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 LD_PRELOAD=" SPY
                " %s " BUILD_ROOT "/tests/cuda/ptrain run " TINY_FILE TINY_DATA
                "model.num_layers=1 train.global_batch_size=4 train.train_iters=2 "
                "logger.metrics_path=metrics.jsonl %s %s \"$@\"\n",
                variables, strstr(settings, "--device") ? "" : "--device cuda", settings));
}

/* As srun -K and torchrun: the first task to fail ends the others, and gives the status. */
static outcome start_tasks(const char *variables, const char *tasks, const char *script)
{
    write_text("tasks.sh", text_of("for task in %s; do %s sh %s & done\n"
                                   "for task in %s; do wait -n || { status=$?; sleep 0.5; "
                                   "kill -KILL $(jobs -pr) 2>/dev/null; exit $status; }; done\n",
                                   tasks, variables, script, tasks));
    return shell("bash tasks.sh");
}

static outcome srun(int n_tasks, const char *tasks, const char *script)
{
    return start_tasks(text_of(STEP "SLURM_STEP_NUM_TASKS=%d SLURM_PROCID=$task", n_tasks), tasks,
                       script);
}

static outcome torchrun(int n_tasks, const char *tasks, const char *script)
{
    return start_tasks(text_of(MASTER "WORLD_SIZE=%d RANK=$task LOCAL_RANK=$task", n_tasks), tasks,
                       script);
}

static outcome run(start how, int ranks, const char *variables, const char *settings)
{
    const char *script = task_script(variables, settings);
    if (how == RANKS)
        return shell("sh %s --ranks %d", script, ranks);
    if (how == UNDER_MPIRUN)
        return shell(LAUNCH " %d sh %s", ranks, script);
    const char *tasks = text_of("$(seq 0 %d)", ranks - 1);
    return how == UNDER_SRUN ? srun(ranks, tasks, script) : torchrun(ranks, tasks, script);
}

static int count_folders(void)
{
    glob_t found = {0};
    glob(scratch_path(".ptrain-*"), 0, NULL, &found);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

/* Returns each update's loss and gradient norm, as written. */
static const char *expect_trained(outcome job, const char *transport)
{
    cr_assert_eq(job.status, 0, "status %d: %s", job.status, job.err);
    expect_contains(job.out, transport);
    cr_expect_eq(count_folders(), 0);
    const char *numbers = "";
    for (const char *at = read_file(scratch_path("metrics.jsonl"), NULL);
         (at = strstr(at, "\"loss\"")); at++)
        numbers = text_of("%s%.*s", numbers, (int)(strstr(at, "\"lr\"") - at), at);
    cr_assert_eq(count_occurrences(numbers, "grad_norm"), 2, "%s", numbers);
    return numbers;
}

static void expect_failure(outcome job, int status, const char *part)
{
    cr_expect_eq(job.status, status, "status %d: %s", job.status, job.err);
    cr_expect_eq(count_occurrences(job.err, "ptrain: ") -
                     count_occurrences(job.err, "ptrain: warning"),
                 1, "%s", job.err);
    expect_contains(job.err, part);
    cr_expect_eq(count_folders(), 0);
}

static const char *host(void)
{
    char name[64] = "";
    gethostname(name, sizeof name - 1);
    return text_of("%s", name);
}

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

TEST_ON_ALL(a_frozen_peer_is_named_with_the_collective_that_waits_for_it)
{
    outcome job = run(how, 2, "STANDIN_GPUS=2 SPY_FROZEN=1", SHARDED IMPATIENT);
    expect_failure(job, 3,
                   "timed out after 1.5 s in the all-reduce of the ranks' pace (3 fp32, for the "
                   "largest) in group \"totals\"");
    expect_contains(job.err, "ptrain: rank 0");
    expect_contains(job.err, host());
    expect_contains(job.err, "; there is no answer from rank 1");
}

Test(mpirun, the_survivor_of_a_killed_peer_names_its_collective, .disabled = !PT_HAVE_PMIX)
{
    /* mpirun keeps its usual pauses here, in which the survivor prints. */
    outcome job = shell("ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 " MPIRUN " 2 sh %s",
                        task_script("STANDIN_GPUS=2 SPY_SIGNAL=9", SHARDED));
    cr_expect_eq(job.status, 137, "%s", job.err);
    expect_contains(job.err, "got SIGTERM and is still waiting in the ");
    expect_contains(job.err, ") in group \"");
}

/* A GPU's host runs ahead, so ranks hear of the request at different times. */
TEST_ON_ALL(a_signal_to_one_rank_stops_all_after_one_update)
{
    outcome job = run(how, 2, "STANDIN_GPUS=2 SPY_SIGNAL=15",
                      DISTOPT "train.train_iters=20 checkpoint.save=saved "
                              "train.check_weight_hash_across_dp_replicas_interval=3");
    cr_expect_eq(job.status, 75, "%s", job.err);
    cr_expect_eq(count_occurrences(job.out, "saved \""), 1, "%s", job.out);
}

Test(ranks, a_step_may_take_longer_than_the_time_out)
{
    expect_trained(
        run(RANKS, 2, "STANDIN_GPUS=2 SPY_BUSY_S=4", "dist.distributed_timeout_minutes=0.05"),
        "over nccl");
}

#define GRAPHED                                                                                    \
    " model.cuda_graph_impl=full_iteration model.cuda_graph_warmup_steps=1 train.train_iters=9 "   \
    "rng.te_rng_tracker=true rerun_state_machine.check_for_nan_in_loss=false "

/* Its peer is patient, and would sit in the collective until the test gave up. */
TEST_ON_ALL(an_asynchronous_error_in_a_replayed_graph_ends_every_rank)
{
    outcome job = run(how, 2,
                      how == RANKS ? "STANDIN_GPUS=2 STANDIN_FAIL=collective:15"
                                   : "STANDIN_GPUS=2 STANDIN_FAIL=collective:$((task ? 7 : 99))",
                      GRAPHED);
    expect_failure(job, 3, "NCCL failed in the all-reduce of ");
    expect_contains(job.err, ": remote error");
    cr_expect(!strstr(job.err, "no answer") && !strstr(job.out, "nan"), "%s%s", job.out, job.err);
    cr_expect_eq(count_occurrences(job.err, "one process a GPU"), how == RANKS);
}

TEST_ON_ALL(a_rank_that_fails_by_itself_ends_its_peers_with_its_status)
{
    if (how == RANKS)
        expect_failure(run(how, 2, "STANDIN_GPUS=2 STANDIN_FAIL=cudaMalloc:2", ""), 3,
                       "allocating");
    else
        expect_failure(run(how, 2, "STANDIN_GPUS=2 STANDIN_SM=$((task ? 70 : 90))", ""), 1,
                       "sm_70");
}

Test(ranks, each_call_that_fails_is_named)
{
    const char *cases[][2] = {
        {"ncclGetUniqueId", "NCCL could not listen"},
        {"ncclCommSplit", "NCCL failed in the start in group \"intra_dp_cp\""},
        {"ncclAllReduce", "NCCL failed in the all-reduce of"},
        {"ncclCommFinalize", "NCCL failed in the closing in group \"totals\""}};
    for (int i = 0; i < 4; i++)
        expect_failure(run(RANKS, 2, text_of("STANDIN_GPUS=2 STANDIN_FAIL=%s:1", cases[i][0]), ""),
                       3, cases[i][1]);
}

Test(ranks, one_gpu_needs_no_nccl_and_several_say_what_they_lack)
{
    expect_trained(run(RANKS, 1, "STANDIN_GPUS=2 STANDIN_NCCL=22605", ""), "a world of 1");
    expect_failure(run(RANKS, 2, "STANDIN_GPUS=2 STANDIN_NCCL=22605", ""), 1,
                   "2 GPUs cannot work together: NCCL 2.27 or later is needed");
    expect_trained(run(RANKS, 2, "STANDIN_GPUS=2 STANDIN_NCCL=22703", ""), "over nccl");
}

#define STRICT " model.deterministic_mode=true "

static const char *numbers_with(const char *variables, const char *settings)
{
    return expect_trained(run(RANKS, 4, text_of("STANDIN_GPUS=4 %s", variables), settings),
                          "over nccl");
}

Test(ranks, deterministic_mode_repeats_bits_that_would_otherwise_differ)
{
    cr_expect_str_neq(numbers_with("STANDIN_SEED=1", ""), numbers_with("STANDIN_SEED=2", ""));
    const char *first = numbers_with("STANDIN_SEED=1", STRICT);
    cr_expect_str_eq(numbers_with("STANDIN_SEED=2", STRICT), first);
    cr_expect_str_eq(numbers_with("STANDIN_SEED=3 NCCL_ALGO=^NVLS", STRICT), first);
}

Test(ranks, deterministic_mode_refuses_algorithms_that_do_not_repeat)
{
    expect_failure(run(RANKS, 2, "STANDIN_GPUS=2 NCCL_ALGO=Ring,Tree", STRICT), 1,
                   "which NCCL_ALGO=Ring,Tree does not ensure");
    expect_failure(run(RANKS, 2, "STANDIN_GPUS=2", STRICT "env_vars.NCCL_ALGO=NVLS"), 1,
                   "NVLS does");
    expect_trained(run(RANKS, 2, "STANDIN_GPUS=2 NCCL_ALGO=ring,CollnetChain", STRICT),
                   "over nccl");
    expect_trained(run(RANKS, 2, "STANDIN_GPUS=2 NCCL_ALGO=Tree", ""), "over nccl");
}

#define COMPARED " train.check_weight_hash_across_dp_replicas_interval=1 "

Test(ranks, replicas_stay_equal_though_their_tensor_groups_sum_in_different_orders)
{
    expect_trained(run(RANKS, 6, "STANDIN_GPUS=6",
                       SPLITTABLE TP(3) COMPARED "model.num_layers=1 model.num_query_groups=1"),
                   "over nccl");
}

Test(ranks, replicas_stay_equal_though_their_groups_between_instances_sum_in_different_orders)
{
    const char *outer[] = {"no_shard", "optim"};
    for (int i = 0; i < 2; i++)
        expect_trained(run(RANKS, 6, "STANDIN_GPUS=6",
                           text_of(FSDP1(no_shard) INSTANCES(3) COMPARED
                                   "train.global_batch_size=6 ddp.outer_dp_sharding_strategy=%s",
                                   outer[i])),
                       "over nccl");
}

Test(ranks, a_graph_keeps_the_order_of_communicators_on_different_streams)
{
    const char *settings =
        SPLITTABLE TP(2) SHARDED OVERLAP GRAPHED "model.num_layers=1 train.train_iters=2";
    numbers_with("", settings);
    expect_contains(run(RANKS, 4, "STANDIN_GPUS=4 NCCL_LAUNCH_ORDER_IMPLICIT=0", settings).err,
                    "stand-in: a graph leaves two communicators' work in no order");
}

Test(ranks, a_job_that_was_given_a_gpu_never_falls_back)
{
    const char *command = "%s " BUILD_ROOT "/tests/cuda/ptrain run " TINY_FILE TINY_DATA;
    expect_contains(shell(command, "SLURM_JOB_GPUS=0").out, "cuda (");
    expect_failure(shell(command, "SLURM_JOB_GPUS=0 STANDIN_DRIVER=0"), 1, "this job has a GPU");
    expect_contains(shell(command, "SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES=").out, "cpu (");
}

Test(ranks, too_little_memory_says_what_is_needed_and_found)
{
    outcome job = run(RANKS, 2, "STANDIN_BYTES=102400", "");
    expect_failure(job, 1, "not enough memory: the run needs ");
    expect_contains(job.err, "on GPU 0 (");
    expect_contains(job.err, "(2 x ");
    expect_contains(job.err, "KiB is available. Most is");
}

/* The estimates of this job come to 2.3 GiB. */
Test(ranks, the_check_of_memory_counts_what_the_driver_and_nccl_take)
{
    expect_failure(run(RANKS, 2, "STANDIN_GPUS=2 STANDIN_BYTES=1000000000", ""), 1,
                   "more for the driver, NCCL and workspaces");
    outcome tight = run(RANKS, 2, "STANDIN_GPUS=2 STANDIN_BYTES=2000000000", "");
    expect_trained(tight, "over nccl");
    cr_expect_eq(count_occurrences(tight.err, "warning: memory may run out"), 1, "%s", tight.err);
}

static double planned(const char *settings, const char *field)
{
    outcome plan = shell(BUILD_ROOT "/tests/cuda/ptrain plan " TINY_FILE TINY_DATA
                                    "model.num_layers=1 train.global_batch_size=4 --json %s",
                         settings);
    cr_assert_eq(plan.status, 0, "%s", plan.err);
    return json_field(plan.out, field);
}

/* The card has no room for cuDNN's workspace, but for all else that must fit. */
static outcome run_without_room_for_cudnn(const char *settings)
{
    cr_assert_gt(planned(settings, "estimated_bytes_per_rank.cudnn"), 0);
    double bytes = planned(settings, "bytes_per_rank.total") +
                   planned(settings, "estimated_bytes_per_rank.cublas") +
                   planned(settings, "estimated_bytes_per_rank.driver") / 2;
    return run(RANKS, 1, text_of("STANDIN_BYTES=%.0f", bytes), settings);
}

Test(ranks, a_workspace_that_cudnn_may_not_take_refuses_no_run)
{
    outcome job = run_without_room_for_cudnn(BF16);
    expect_trained(job, "a world of 1");
    expect_contains(job.err, "warning: memory may run out");
    expect_failure(run_without_room_for_cudnn(BF16 "model.deterministic_mode=false"), 1,
                   "not enough memory");
}

Test(ranks, the_estimate_of_nccl_grows_with_the_pairs_that_muon_connects)
{
    const char *field = "estimated_bytes_per_rank.nccl";
    cr_expect_eq(planned(SHARDED "--world-size 4", field),
                 planned(SHARDED "--world-size 2", field));
    cr_expect_gt(planned(SHARDED "optimizer.optimizer=muon --world-size 4", field),
                 planned(SHARDED "optimizer.optimizer=muon --world-size 2", field));
}

Test(gpu_check, its_jobs_over_nccl_pass_on_the_stand_ins_and_a_failure_leaves_its_cause)
{
    const char *command =
        "%s PEER_PTRAIN=" BUILD_ROOT "/tests/cuda/ptrain PYTHONPATH=" SOURCE_ROOT
        "/scripts python3 -B -m peer.gpu_check nccl --gpus 1 --case ddp --case tp";
    outcome passed = shell(command, "");
    cr_expect_eq(passed.status, 0, "%s%s", passed.out, passed.err);
    expect_contains(read_file(scratch_path("gpu-check-logs/hardware.md"), NULL),
                    "| nccl | passed |");
    outcome failed = shell(command, "STANDIN_FAIL=ncclCommSplit:1");
    cr_expect_eq(failed.status, 1);
    expect_contains(failed.out, "ddp, tp, of 2 jobs");
    expect_contains(read_file(scratch_path("gpu-check-logs/tp.0.log"), NULL),
                    "NCCL failed in the start");
}

#define OPTIONS " dist.nccl_communicator_config_path=options.yaml "

Test(ranks, with_one_instance_the_options_of_dp_cp_reach_the_gradients)
{
    write_text("options.yaml", "dp_cp: {min_ctas: 2, max_ctas: 16, is_high_priority_stream: true}\n"
                               "dp: {max_ctas: 1, cga_cluster_size: 0, net_name: socket}\n");
    outcome job = run(RANKS, 2, "", OPTIONS "dist.use_sharp=true env_vars.STANDIN_GPUS=2");
    expect_trained(job, "over nccl");
    expect_contains(job.err, " intra_dp_cp has CTAs 2 to 16, cluster 0, net Socket, SHARP 1\n");
    cr_expect(!strstr(job.err, "warning"), "%s", job.err);
}

Test(ranks, threads_load_their_kernels_before_any_collective_unless_told_otherwise)
{
    unsetenv("CUDA_MODULE_LOADING");
    expect_contains(run(RANKS, 2, "STANDIN_GPUS=2", "").err, "kernels load EAGER");
    expect_contains(run(RANKS, 2, "STANDIN_GPUS=2", "env_vars.CUDA_MODULE_LOADING=LAZY").err,
                    "kernels load LAZY");
}

Test(ranks, with_several_instances_each_group_has_its_own_options)
{
    write_text("options.yaml",
               "{dp_cp: {max_ctas: 1}, intra_dp_cp: {max_ctas: 2}, inter_ep_dp: {net_name: IB}, "
               "ep: {max_ctas: 3}, pp: {max_ctas: 4}}");
    outcome job =
        run(RANKS, 8, "STANDIN_GPUS=8",
            OPTIONS SHARDED INSTANCES(2) EXPERTS EP(2)
                PP(2) "model.num_layers=2 dist.use_sharp=true dist.sharp_enabled_group=dp_replica");
    expect_trained(job, "over nccl");
    expect_contains(job.err, " etp_ep has CTAs -1 to 3,");
    expect_contains(job.err, " pp has CTAs -1 to 4,");
    expect_contains(job.err, " intra_dp_cp has CTAs -1 to 2, cluster -1, net any, SHARP -1\n");
    expect_contains(job.err, " inter_instance has CTAs -1 to -1, cluster -1, net IB, SHARP 1\n");
}

Test(ranks, a_lone_min_ctas_gets_the_maximum_that_nccl_demands)
{
    write_text("options.yaml", "{inter_ep_dp: {min_ctas: 4}, intra_dp_cp: {min_ctas: 40}}");
    outcome job = run(RANKS, 4, "STANDIN_GPUS=4", OPTIONS SHARDED INSTANCES(2));
    expect_trained(job, "over nccl");
    expect_contains(job.err, " inter_instance has CTAs 4 to 32,");
    expect_contains(job.err, " intra_dp_cp has CTAs 40 to 40,");
}

Test(ranks, the_side_stream_is_urgent_only_for_a_group_that_runs_on_it)
{
    write_text("options.yaml", "dp: {is_high_priority_stream: true}");
    const char *settings[] = {"dist.high_priority_stream_groups=[tp]",
                              "dist.high_priority_stream_groups=[tp,dp_cp]", OPTIONS};
    for (int i = 0; i < 3; i++) {
        outcome job = run(RANKS, 2, "STANDIN_GPUS=2", text_of(SHARDED OVERLAP "%s", settings[i]));
        cr_expect_eq(count_occurrences(job.err, "an urgent stream"), i ? 2 : 0, "%s", job.err);
    }
}

Test(ranks, keys_that_have_no_effect_say_so)
{
    outcome job = run(RANKS, 2, "NCCL_DEBUG=WARN",
                      "dist.use_sharp=true env_vars.NCCL_DEBUG=INFO --device cpu");
    expect_trained(job, "over threads");
    expect_contains(job.err, "dist.use_sharp has nothing to act on");
    expect_contains(job.err, "env_vars has nothing to act on");
    expect_contains(job.err, "env_vars.NCCL_DEBUG yields to the environment's");
}
