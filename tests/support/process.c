#include "support/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/files.h"

static bool reports_failure(const char *err)
{
    return count_occurrences(err, "ptrain: ") > count_occurrences(err, "ptrain: warning: ") ||
           strstr(err, "error: ");
}

/* A process that has ended has no environment. One that is stopped was frozen by the test. */
static bool is_running_rank(pid_t process)
{
    char *text = NULL;
    size_t capacity = 0;
    bool is_rank = false, is_frozen = false;
    FILE *file = fopen(text_of("/proc/%d/environ", process), "r");
    while (file && getdelim(&text, &capacity, '\0', file) > 0)
        is_rank |= strncmp(text, "PMIX_RANK=", strlen("PMIX_RANK=")) == 0;
    if (file)
        fclose(file);
    file = fopen(text_of("/proc/%d/stat", process), "r");
    if (file && getline(&text, &capacity, file) > 0)
        is_frozen = strstr(text, ") T ") != NULL;
    if (file)
        fclose(file);
    free(text);
    return is_rank && !is_frozen;
}

/* Counts the ranks that a line of shell still has running, and may end all that is left of it. */
static int visit_session(pid_t session, bool kills)
{
    int n_running = 0;
    DIR *processes = opendir("/proc");
    cr_assert_not_null(processes);
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process <= 0 || getsid(process) != session)
            continue;
        n_running += is_running_rank(process);
        if (kills)
            kill(process, SIGKILL);
    }
    closedir(processes);
    return n_running;
}

/* Only a job whose ranks have all ended may be tried again, or a hang of ours would pass for
 * mpirun's. Nothing of the job is left afterwards. */
static bool all_ranks_had_ended(pid_t session)
{
    enum { GRACE_S = 2 };
    for (pt_wait wait = {0}; visit_session(session, false) && pt_wait_seconds(&wait) < GRACE_S;)
        pt_clock_sleep(0.05);
    int n_running = visit_session(session, false);
    visit_session(session, true);
    if (n_running)
        fprintf(stderr, "%d ranks had not ended, so the job is not tried again\n", n_running);
    return !n_running;
}

/* Whether mpirun outlives its ranks' report of a failure. SIGTERM cannot end it then. */
static bool hangs(pid_t child, const char *err_path)
{
    enum { PATIENCE_S = 30 };
    for (pt_wait since_report = {0}; pt_wait_seconds(&since_report) < PATIENCE_S;) {
        siginfo_t ended = {0};
        cr_assert_eq(waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT), 0);
        if (ended.si_pid)
            return false;
        if (!reports_failure(read_file(err_path, NULL)))
            since_report = (pt_wait){0};
        pt_clock_sleep(0.05);
    }
    return true;
}

/* When ranks die together, Open MPI's mpirun can crash or deadlock in PMIx_server_finalize,
 * after they have reported their failure and ended. Its status then says nothing of theirs. */
static outcome run_line(char *line, bool *launcher_broke)
{
    const char *out = scratch_path(".stdout"), *err = scratch_path(".stderr");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, scratch_path("."));
    posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, 1, out, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, 2, err, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    char *argv[] = {"timeout", "-k", "5", "120", "sh", "-c", line, NULL};
    pid_t child;
    /* mpirun gives each rank a process group of its own, but they all stay in the session. */
    bool has_launcher = strstr(line, "mpirun");
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, has_launcher ? POSIX_SPAWN_SETSID : 0);
    cr_assert_eq(posix_spawnp(&child, argv[0], &actions, &attributes, argv, environ), 0);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);

    bool hung = has_launcher && hangs(child, err);
    *launcher_broke = hung && all_ranks_had_ended(child);
    int status = 0;
    struct rusage usage = {0};
    cr_assert_eq(wait4(child, &status, 0, &usage), child);
    outcome got = {
        .status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
        .out = read_file(out, NULL),
        .err = read_file(err, NULL),
        .peak_bytes = (int64_t)usage.ru_maxrss * 1024,
    };
    /* Version 5 leaves no backtrace. A rank that crashes does, and is not tried again. */
    bool crashed = strstr(got.err, "PMIx_server_finalize") ||
                   (got.status == 128 + SIGSEGV && strstr(got.err, "\"abort\"") &&
                    !strstr(got.err, "Process received signal"));
    if (has_launcher && crashed && !hung)
        *launcher_broke = all_ranks_had_ended(child);
    return got;
}

outcome shell(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *line = pt_arena_vprintf(test_arena(), format, args);
    va_end(args);

    bool launcher_broke = false;
    outcome got = run_line(line, &launcher_broke);
    for (int tries = 1; tries < 8 && launcher_broke; tries++) {
        /* A warning in Criterion's own log would fail the suite. */
        fprintf(stderr, "mpirun broke as it ended; trying again: %s\n", line);
        got = run_line(line, &launcher_broke);
    }
    return got;
}

const char *one_apart(int rank, const char *own, const char *others)
{
    static int n_scripts;
    const char *script = text_of("[ $PMIX_RANK != %d ] || exec %s\nexec %s\n", rank, own, others);
    return text_of("sh %s", write_text(text_of(".tasks-%d", n_scripts++), script));
}

int count_occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}
