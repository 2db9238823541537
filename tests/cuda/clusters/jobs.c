#include "cuda/clusters/jobs.h"

#include <glob.h>
#include <unistd.h>

const char *task_script(const char *variables, const char *settings)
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

outcome start_tasks(const char *variables, const char *tasks, const char *script)
{
    write_text("tasks.sh", text_of("for task in %s; do %s sh %s & done\n"
                                   "for task in %s; do wait -n || { status=$?; sleep 0.5; "
                                   "kill -KILL $(jobs -pr) 2>/dev/null; exit $status; }; done\n",
                                   tasks, variables, script, tasks));
    return shell("bash tasks.sh");
}

outcome srun(int n_tasks, const char *tasks, const char *script)
{
    return start_tasks(text_of(STEP "SLURM_STEP_NUM_TASKS=%d SLURM_PROCID=$task", n_tasks), tasks,
                       script);
}

outcome torchrun(int n_tasks, const char *tasks, const char *script)
{
    return start_tasks(text_of(MASTER "WORLD_SIZE=%d RANK=$task LOCAL_RANK=$task", n_tasks), tasks,
                       script);
}

outcome run(start how, int ranks, const char *variables, const char *settings)
{
    const char *script = task_script(variables, settings);
    if (how == RANKS)
        return shell("sh %s --ranks %d", script, ranks);
    if (how == UNDER_MPIRUN)
        return shell(LAUNCH " %d sh %s", ranks, script);
    const char *tasks = text_of("$(seq 0 %d)", ranks - 1);
    return how == UNDER_SRUN ? srun(ranks, tasks, script) : torchrun(ranks, tasks, script);
}

int count_folders(void)
{
    glob_t found = {0};
    glob(scratch_path(".ptrain-*"), 0, NULL, &found);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

const char *expect_trained(outcome job, const char *transport)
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

void expect_failure(outcome job, int status, const char *part)
{
    cr_expect_eq(job.status, status, "status %d: %s", job.status, job.err);
    cr_expect_eq(count_occurrences(job.err, "ptrain: ") -
                     count_occurrences(job.err, "ptrain: warning"),
                 1, "%s", job.err);
    expect_contains(job.err, part);
    cr_expect_eq(count_folders(), 0);
}

const char *host(void)
{
    char name[64] = "";
    gethostname(name, sizeof name - 1);
    return text_of("%s", name);
}
