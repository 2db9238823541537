/* Linked around ptrain's own objects with --wrap, this traces and disturbs the calls that change
 * files. A call is known by its line, such as "sync saved/iter_0000001".
 *
 *   FAULT_TRACE  a file that gets each line: a sync's once it has ended, the others' beforehand
 *   FAULT_AT     a count and a line, for that line's n-th occurrence
 *   FAULT        "kill"; an errno; or "stall", which makes "stalled" and waits until "go" exists
 *   FAULT_JOB    the last hexadecimal digit in the names of drafts, in place of random ones */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../support/wrap.h"

typedef struct {
    char text[2 * PATH_MAX + 16];
} line;

static line line_of(const char *call, const char *path, const char *to)
{
    line made;
    snprintf(made.text, sizeof made.text, "%s %s%s%s", call, path, to ? " " : "", to ? to : "");
    return made;
}

static line line_of_descriptor(const char *call, int descriptor)
{
    char link[32], path[PATH_MAX] = "", here[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) < 0 || !getcwd(here, sizeof here))
        abort();
    size_t length = strlen(here);
    bool is_inside = strncmp(path, here, length) == 0;
    return line_of(call, !is_inside ? path : path[length] ? path + length + 1 : ".", NULL);
}

static void append(const char *path, const char *text)
{
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) {
        fprintf(file, "%s\n", text);
        fclose(file);
    }
}

static bool is_chosen(const line *call)
{
    static atomic_long n_seen;
    char *rest = getenv("FAULT_AT");
    long count = rest ? strtol(rest, &rest, 10) : 0;
    return count && strcmp(rest + 1, call->text) == 0 && ++n_seen == count;
}

/* Injects the fault, and returns whether the call fails. */
static bool strike(void)
{
    const char *fault = getenv("FAULT");
    if (!fault)
        abort();
    if (strcmp(fault, "kill") == 0)
        raise(SIGKILL);
    if (strcmp(fault, "stall") != 0) {
        errno = (int)strtol(fault, NULL, 10);
        return true;
    }
    append("stalled", "");
    /* The wait is bounded, since a test that fails never ends it. */
    for (int n_waits = 0; n_waits < 60000 && access("go", F_OK) != 0; n_waits++)
        usleep(2000);
    return false;
}

static bool fails(line call)
{
    append(getenv("FAULT_TRACE"), call.text);
    return is_chosen(&call) && strike();
}

WRAP(int, open64, const char *path, int flags, int mode)
{
    return flags & O_CREAT && fails(line_of("create", path, NULL)) ? -1
                                                                   : real_open64(path, flags, mode);
}

WRAP(int, mkdir, const char *path, mode_t mode)
{
    return fails(line_of("make", path, NULL)) ? -1 : real_mkdir(path, mode);
}

/* A write that gets the fault has written half of its bytes. */
WRAP(ssize_t, write, int descriptor, const void *data, size_t bytes)
{
    line call = line_of_descriptor("write", descriptor);
    append(getenv("FAULT_TRACE"), call.text);
    if (!is_chosen(&call))
        return real_write(descriptor, data, bytes);
    ssize_t count = real_write(descriptor, data, bytes / 2);
    return strike() ? -1 : count;
}

/* No test cuts the power, so none need wait for the disk. */
WRAP(int, fsync, int descriptor)
{
    line call = line_of_descriptor("sync", descriptor);
    if (is_chosen(&call) && strike())
        return -1;
    append(getenv("FAULT_TRACE"), call.text);
    return 0;
}

WRAP(int, rename, const char *from, const char *to)
{
    return fails(line_of("rename", from, to)) ? -1 : real_rename(from, to);
}

WRAP(int, remove, const char *path)
{
    return fails(line_of("delete", path, NULL)) ? -1 : real_remove(path);
}

WRAP(ssize_t, getrandom, void *out, size_t bytes, unsigned flags)
{
    (void)flags;
    const char *job = getenv("FAULT_JOB");
    *(char *)memset(out, 0, bytes) = (char)(job ? strtol(job, NULL, 16) : 0);
    return (ssize_t)bytes;
}
