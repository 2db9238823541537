#include "data/examples/tool.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/count.h"
#include "base/executable.h"

#define TOOL "ptrain-tokenize"

/* The end of a long message has the cause. */
pt_status pt_tool_recall_failure(int log, pt_error *err)
{
    char text[sizeof err->message / 2] = "";
    off_t start = pt_max(lseek(log, 0, SEEK_END) - (off_t)sizeof text + 1, 0);
    ssize_t bytes = pread(log, text, sizeof text - 1, start);
    if (bytes <= 0)
        return PT_OK;
    text[bytes - (text[bytes - 1] == '\n')] = '\0';
    for (char *end = text; (end = strchr(end, '\n'));)
        *end = ' ';
    return pt_fail(err, PT_ERR_INPUT, "%s", text);
}

/* Returns an errno. The request is the tool's input, so no text of the user's meets a shell. */
static int start(pid_t *child, pt_arena *arena, int input, const char *folder, int log)
{
    char beside[PATH_MAX];
    char *words[] = {pt_executable_find(beside, TOOL) ? beside : (char[]){TOOL},
                     (char[]){"--request=/dev/stdin"},
                     pt_arena_printf(arena, "--output=%s", folder), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!isatty(STDERR_FILENO))
        posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    int fault = posix_spawnp(child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return fault;
}

pt_status pt_tool_run(pt_arena *arena, const json_t *request, const char *folder, int log,
                      pt_error *err)
{
    pid_t child = 0;
    int input = memfd_create("request", MFD_CLOEXEC), ending = 0;
    int fault = input < 0 || json_dumpfd(request, input, 0) != 0 || lseek(input, 0, SEEK_SET) != 0
                    ? errno
                    : start(&child, arena, input, folder, log);
    if (input >= 0)
        close(input);
    if (fault)
        return pt_fail(err, PT_ERR_RUN, "could not start " TOOL ", which prepares the rows: %s",
                       strerror(fault));
    while (waitpid(child, &ending, 0) < 0 && errno == EINTR)
        continue;
    if (WIFEXITED(ending) && WEXITSTATUS(ending) == 0)
        return PT_OK;
    if (WIFSIGNALED(ending))
        return pt_fail(err, PT_ERR_RUN, TOOL " was ended by a signal: %s",
                       strsignal(WTERMSIG(ending)));
    PT_TRY(pt_tool_recall_failure(log, err));
    return pt_fail(err, PT_ERR_INPUT, TOOL " could not prepare the rows");
}
