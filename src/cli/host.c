#include "cli/host.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/count.h"
#include "base/file.h"
#include "checkpoint/format/manifest.h"

/* Copies what follows `prefix` on the first line of a file that starts with it. */
static bool find_line(const char *path, const char *prefix, char rest[PATH_MAX])
{
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(rest, PATH_MAX, file))
        found = strncmp(rest, prefix, strlen(prefix)) == 0;
    fclose(file);
    if (found) {
        memmove(rest, rest + strlen(prefix), strlen(rest) - strlen(prefix) + 1);
        rest[strcspn(rest, "\n")] = '\0';
    }
    return found;
}

/* Returns the tightest value of a limit over this process's control group and those above it. A
 * file holds "max", an amount, or an amount and the period that it is for. */
static int64_t cgroup_limit(const char *name)
{
    int64_t limit = INT64_MAX;
    char group[PATH_MAX], path[2 * PATH_MAX], line[PATH_MAX];
    if (!find_line("/proc/self/cgroup", "0::", group))
        return limit;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name);
        char *after = line;
        int64_t amount = find_line(path, "", line) ? strtoll(line, &after, 10) : 0;
        if (amount > 0)
            limit = pt_min(limit, pt_ceil_div(amount, pt_max(strtoll(after, NULL, 10), 1)));
    }
    return limit;
}

static int count_cores(pid_t process)
{
    cpu_set_t cores;
    if (sched_getaffinity(process, sizeof cores, &cores) != 0)
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    return CPU_COUNT(&cores);
}

pt_cores pt_host_cores(bool launched)
{
    int own = count_cores(0);
    /* A launcher binds its tasks, while it keeps all that the job was given. */
    int64_t node = launched ? pt_max(own, count_cores(getppid())) : own;
    node = pt_min(node, cgroup_limit("cpu.max"));
    return (pt_cores){.own = (int)pt_min(own, node), .node = (int)node};
}

pt_processor_name pt_host_processor(void)
{
    pt_processor_name name = {"unnamed"};
    char line[PATH_MAX];
    if (find_line("/proc/cpuinfo", "model name\t: ", line))
        snprintf(name.text, sizeof name.text, "%.*s", (int)sizeof name.text - 1, line);
    return name;
}

int64_t pt_host_available_bytes(void)
{
    char kib[PATH_MAX];
    bool known = find_line("/proc/meminfo", "MemAvailable:", kib);
    return pt_min(known ? 1024 * strtoll(kib, NULL, 10) : INT64_MAX, cgroup_limit("memory.max"));
}

bool pt_host_has_gpu(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!*visible || *visible == '-' || strcmp(visible, "NoDevFiles") == 0))
        return false;
    /* Slurm's word counts even where a container hides the device. WSL has only the library. */
    if (getenv("SLURM_STEP_GPUS") || getenv("SLURM_JOB_GPUS") ||
        access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0)
        return true;
    glob_t found = {0};
    glob("/dev/nvidia[0-9]*", 0, NULL, &found);
    /* A control group that keeps another job's GPU from this one answers EPERM. */
    bool any = false;
    for (size_t i = 0; i < found.gl_pathc; i++)
        any |= access(found.gl_pathv[i], R_OK) == 0 || errno != EPERM;
    globfree(&found);
    return any;
}

uint64_t pt_host_build_hash(void)
{
    pt_mapping executable;
    if (pt_file_map(&executable, "/proc/self/exe", &(pt_error){{0}}) != PT_OK)
        return 0;
    uint64_t hash = pt_checksum(executable.data, executable.bytes);
    pt_file_unmap(&executable);
    return hash;
}
