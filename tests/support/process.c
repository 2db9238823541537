#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/files.h"

static outcome run_line(char *line)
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
    cr_assert_eq(posix_spawnp(&child, argv[0], &actions, NULL, argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);

    int status = 0;
    struct rusage usage = {0};
    cr_assert_eq(wait4(child, &status, 0, &usage), child);
    return (outcome){
        .status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
        .out = read_file(out, NULL),
        .err = read_file(err, NULL),
        .peak_bytes = (int64_t)usage.ru_maxrss * 1024,
    };
}

/* When ranks die together, Open MPI 4.1's mpirun can deadlock in PMIx_server_finalize after they
 * have ended. So a job that has reported its failure and still does not end gets a second try. */
outcome shell(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *line = pt_arena_vprintf(test_arena(), format, args);
    va_end(args);

    outcome got = run_line(line);
    if (got.status != 124 || !strstr(line, "mpirun") || !strstr(got.err, "ptrain: "))
        return got;
    cr_log_warn("mpirun did not end; trying again: %s", line);
    return run_line(line);
}

int count_occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}
