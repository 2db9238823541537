#include "comm/launch/launcher.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#if PT_HAVE_PMIX
#include <pmix.h>
#endif

#include "base/clock.h"
#include "base/count.h"
#include "base/random.h"
#include "comm/collectives/waiting.h"

enum { ABORT_TIMEOUT_S = 5 };

/* Launchers that show in the environment, but without PMIx give their tasks no way to meet. */
static const struct {
    const char *name, *size_variable, *task_variable;
    enum {
        ALWAYS,
        WITH_TASK,    /* The size's name is too common to mean a launcher alone. */
        WITHOUT_PMIX, /* It may have started only a PMIx launcher's daemons, one a node. */
    } counts;
    const char *fix;
} unjoinable[] = {
    /* SLURM_NTASKS would not do, since a bare command in a batch script also sees it. */
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", WITHOUT_PMIX, "Use srun --mpi=pmix"},
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", ALWAYS,
     "Let mpirun's PMIX_* variables through to ptrain"},
    {"a PMI launcher", "PMI_SIZE", "PMI_RANK", WITHOUT_PMIX,
     "Use Open MPI's mpirun, or srun --mpi=pmix"},
    {"torchrun or its like", "WORLD_SIZE", "RANK", WITH_TASK, "Set MASTER_ADDR as torchrun does"},
};

static const char *variable(const char *name)
{
    const char *text = getenv(name);
    return text && text[0] ? text : NULL;
}

/* Returns the count that the variable holds, or -1. */
static int count_in(const char *name)
{
    const char *text = variable(name);
    if (!text)
        return -1;
    char *end;
    long count = strtol(text, &end, 10);
    return *end || count < 0 || count > INT_MAX ? -1 : (int)count;
}

pt_status pt_launcher_check_ranks(const pt_launcher *launcher, int ranks, pt_error *err)
{
    if (ranks <= 1 || launcher->n_tasks == 1)
        return PT_OK;
    return pt_fail(err, PT_ERR_USAGE,
                   "--ranks %d puts the whole job in one process, but the launcher started %d "
                   "tasks. Drop --ranks for one rank a task, or start one task",
                   ranks, launcher->n_tasks);
}

pt_status pt_launcher_check_mpi(const pt_launcher *launcher, const char *who, pt_error *err)
{
    if (launcher->channel == PT_BY_FILES)
        return pt_fail(err, PT_ERR_INPUT,
                       "%s started %d tasks without PMIx, where only ranks with a GPU each can "
                       "work together, not %s. Use %s, or start one task with --ranks %d",
                       launcher->is_torchrun ? "torchrun or its like" : "srun", launcher->n_tasks,
                       who, launcher->is_torchrun ? "mpirun" : "srun --mpi=pmix",
                       launcher->n_tasks);
    if (!PT_HAVE_MPI)
        return pt_fail(err, PT_ERR_INPUT,
                       "%s need MPI under a launcher, and this build of ptrain has none. Build it "
                       "with -Dmpi=enabled, or start one task with --ranks %d",
                       who, launcher->n_tasks);
    return PT_OK;
}

/* A job that is requeued keeps its number, and may repeat a step's. Its count of restarts and the
 * port that its launcher listens on tell the starts apart. */
static void name_start(pt_launcher *out)
{
    static const char *const telling[] = {"PMIX_NAMESPACE", "SLURM_RESTART_COUNT",
                                          "SLURM_SRUN_COMM_PORT", "OMPI_MCA_orte_hnp_uri"};
    /* Under mpirun, a step is that of its daemons, which not every node has. */
    bool by_mpirun = out->is_mpirun;
    uint64_t hash = 0;
    for (int i = 0; i < PT_LENGTH(telling); i++)
        if (variable(telling[i]) && !(by_mpirun && strncmp(telling[i], "SLURM", 5) == 0))
            hash = pt_random_named(hash + i, variable(telling[i]));
    if (by_mpirun)
        snprintf(out->start_name, sizeof out->start_name, "mpirun-%08x", (unsigned)hash);
    else
        snprintf(out->start_name, sizeof out->start_name, "%d.%d-%08x", count_in("SLURM_JOB_ID"),
                 count_in("SLURM_STEP_ID"), (unsigned)hash);
}

static bool find_slurm_step(pt_launcher *out)
{
    int job = count_in("SLURM_JOB_ID"), step = count_in("SLURM_STEP_ID");
    int task = count_in("SLURM_PROCID"), n_tasks = count_in("SLURM_STEP_NUM_TASKS");
    if (job < 0 || step < 0 || task < 0 || n_tasks < 2 || task >= n_tasks)
        return false;
    out->task = task;
    out->n_tasks = n_tasks;
    return true;
}

static bool is_loopback(const char *address)
{
    return strcmp(address, "localhost") == 0 || strcmp(address, "::1") == 0 ||
           strncmp(address, "127.", 4) == 0;
}

/* No two jobs can have one master at once, so its address tells them apart. torchrun's count of
 * restarts cannot help, since each node keeps its own. */
static bool find_torchrun(pt_launcher *out)
{
    int task = count_in("RANK"), n_tasks = count_in("WORLD_SIZE");
    const char *master = variable("MASTER_ADDR");
    if (!master || task < 0 || n_tasks < 2 || task >= n_tasks)
        return false;
    pt_host here = pt_host_here();
    uint64_t hash = pt_random_named((uint64_t)count_in("MASTER_PORT"),
                                    is_loopback(master) ? here.name : master);
    *out = (pt_launcher){.task = task,
                         .n_tasks = n_tasks,
                         .node_tasks = (int)pt_max(1, count_in("LOCAL_WORLD_SIZE")),
                         .channel = PT_BY_FILES,
                         .is_torchrun = true,
                         .local_rank = (int)pt_max(0, count_in("LOCAL_RANK"))};
    snprintf(out->start_name, sizeof out->start_name, "torchrun-%08x", (unsigned)hash);
    return true;
}

/* srun or mpirun often starts one torchrun a node, whose tasks inherit their variables. */
static bool is_child_of_torchrun(void)
{
    return variable("TORCHELASTIC_RUN_ID");
}

/* Returns the row of a launcher that shows several tasks, and not as many as `own` has; or -1. */
static int find_rival(const pt_launcher *own)
{
    for (int i = 0; i < PT_LENGTH(unjoinable); i++) {
        int n_tasks = count_in(unjoinable[i].size_variable);
        if (!variable(unjoinable[i].size_variable) || n_tasks == 1 || n_tasks == own->n_tasks ||
            (unjoinable[i].counts == WITH_TASK && !variable(unjoinable[i].task_variable)) ||
            (unjoinable[i].counts == WITHOUT_PMIX && own->channel == PT_BY_PMIX))
            continue;
        return i;
    }
    return -1;
}

pt_status pt_launcher_check_rivals(const pt_launcher *launcher, pt_error *err)
{
    int row = find_rival(launcher);
    if (row < 0 || (launcher->is_torchrun && is_child_of_torchrun()))
        return PT_OK;
    const char *size_variable = unjoinable[row].size_variable;
    return pt_fail(err, PT_ERR_INPUT,
                   "the launcher started %d tasks, but %s=%s says that %s started another number. "
                   "Start ptrain directly under one launcher, or unset %s",
                   launcher->n_tasks, size_variable, variable(size_variable), unjoinable[row].name,
                   size_variable);
}

static pt_status refuse_unjoinable(pt_launcher *out, int ranks, pt_error *err)
{
    int row = find_rival(out);
    if (row < 0)
        return PT_OK;
    const char *size_variable = unjoinable[row].size_variable;
    const char *task_variable = unjoinable[row].task_variable;
    int n_tasks = count_in(size_variable), task = (int)pt_max(0, count_in(task_variable));
    /* A task outside the job must not leave the message to a task 0 that may not exist. */
    if (n_tasks >= 1 && task >= n_tasks)
        return pt_fail(err, PT_ERR_INPUT,
                       "%s=%d is not among the tasks of %s=%d, which count from 0. Unset both",
                       task_variable, task, size_variable, n_tasks);
    out->task = task;
    if (n_tasks < 1)
        return pt_fail(err, PT_ERR_INPUT, "%s=%s is not a number of tasks. Unset it", size_variable,
                       variable(size_variable));
    if (variable(task_variable) && count_in(task_variable) < 0)
        return pt_fail(err, PT_ERR_INPUT, "%s=%s is not the number of a task. Unset it",
                       task_variable, variable(task_variable));
    out->n_tasks = n_tasks;
    PT_TRY(pt_launcher_check_ranks(out, ranks, err));
    return pt_fail(err, PT_ERR_INPUT,
                   "%s started %d tasks (%s=%d) with no way to find each other, so they "
                   "would each train alone. %s, or start one task with --ranks %d",
                   unjoinable[row].name, n_tasks, size_variable, n_tasks, unjoinable[row].fix,
                   n_tasks);
}

#if PT_HAVE_PMIX
static pt_status get_count(const pmix_proc_t *self, const char *key, int *out, pt_error *err)
{
    pmix_proc_t job = *self;
    job.rank = PMIX_RANK_WILDCARD;
    pmix_value_t *value = NULL;
    pmix_status_t code = PMIx_Get(&job, key, NULL, 0, &value);
    if (code == PMIX_SUCCESS) {
        if (value->type == PMIX_UINT32 && value->data.uint32 >= 1 && value->data.uint32 <= INT_MAX)
            *out = (int)value->data.uint32;
        else
            code = PMIX_ERR_BAD_PARAM;
        PMIX_VALUE_RELEASE(value);
    }
    if (code != PMIX_SUCCESS)
        return pt_fail(err, PT_ERR_RUN, "the launcher did not give PMIx's %s: %s", key,
                       PMIx_Error_string(code));
    return PT_OK;
}

static pt_status connect_pmix(pt_launcher *out, pt_error *err)
{
    pmix_proc_t self;
    pmix_status_t code = PMIx_Init(&self, NULL, 0);
    if (code != PMIX_SUCCESS) {
        out->task = (int)pt_max(0, count_in("PMIX_RANK"));
        return pt_fail(err, PT_ERR_RUN,
                       "PMIX_NAMESPACE is set, but its launcher cannot be reached (%s). Start "
                       "ptrain directly under mpirun or srun --mpi=pmix, or unset PMIX_NAMESPACE",
                       PMIx_Error_string(code));
    }
    out->task = (int)self.rank;
    pt_status status = get_count(&self, PMIX_JOB_SIZE, &out->n_tasks, err);
    if (status == PT_OK)
        status = get_count(&self, PMIX_LOCAL_SIZE, &out->node_tasks, err);
    snprintf(out->pmix_name, sizeof out->pmix_name, "%s", self.nspace);
    if (status == PT_OK && out->n_tasks > 1)
        out->channel = PT_BY_PMIX;
    else
        PMIx_Finalize(NULL, 0);
    return status;
}
#else
static pt_status connect_pmix(pt_launcher *out, pt_error *err)
{
    bool by_mpirun = out->is_mpirun;
    if (count_in(by_mpirun ? "OMPI_COMM_WORLD_SIZE" : "SLURM_STEP_NUM_TASKS") == 1)
        return PT_OK;
    out->task = (int)pt_max(0, count_in("PMIX_RANK"));
    return pt_fail(err, PT_ERR_INPUT,
                   "this build of ptrain has no PMIx, so it cannot run under %s. Build it with "
                   "-Dpmix=enabled, start GPU ranks with srun --mpi=none, or start one task with "
                   "--ranks",
                   by_mpirun ? "mpirun" : "srun --mpi=pmix");
}
#endif

pt_status pt_launcher_open(pt_launcher *out, int ranks, pt_error *err)
{
    *out = (pt_launcher){.n_tasks = 1,
                         .node_tasks = 1,
                         .is_mpirun = variable("OMPI_COMM_WORLD_SIZE"),
                         .is_prrte = variable("PRTE_LAUNCHED")};
    if (is_child_of_torchrun() && find_torchrun(out))
        return PT_OK;
    name_start(out);
    /* Without a launcher PMIx_Init does not fail cleanly, so it cannot serve as the test. */
    if (variable("PMIX_NAMESPACE"))
        PT_TRY(connect_pmix(out, err));
    else if (find_slurm_step(out))
        out->channel = PT_BY_FILES;
    if (out->channel != PT_NO_CHANNEL || find_torchrun(out))
        return PT_OK;
    return refuse_unjoinable(out, ranks, err);
}

#if PT_HAVE_PMIX
/* PMIx_Abort waits for the launcher's answer, and a launcher can be stuck too. */
static void *exit_unanswered(void *status)
{
    pt_clock_sleep(ABORT_TIMEOUT_S);
    _exit((int)*(const pt_status *)status);
}
#endif

void pt_launcher_end_job(const pt_launcher *launcher, pt_status status)
{
#if PT_HAVE_PMIX
    pthread_t timer;
    if (launcher->channel == PT_BY_PMIX &&
        pthread_create(&timer, NULL, exit_unanswered, &status) == 0)
        pthread_detach(timer);
    if (launcher->channel == PT_BY_PMIX)
        PMIx_Abort((int)status, "ptrain is ending a job in which a rank does not answer", NULL, 0);
#endif
    (void)launcher;
    _exit((int)status);
}

void pt_launcher_close(pt_launcher *launcher)
{
#if PT_HAVE_PMIX
    if (launcher->channel == PT_BY_PMIX)
        PMIx_Finalize(NULL, 0);
#endif
    (void)launcher;
}
