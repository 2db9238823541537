#include "report/progress_line.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define ERASE "\033[K"

/* mpirun and srun --unbuffered give a task a pseudo-terminal wherever its output ends up, but
 * only for standard output. */
static bool is_on_terminal(void)
{
    const char *kind = getenv("TERM");
    bool is_task = getenv("OMPI_COMM_WORLD_SIZE") || getenv("SLURM_STEP_ID");
    return isatty(STDOUT_FILENO) && (!is_task || isatty(STDERR_FILENO)) &&
           !(kind && strcmp(kind, "dumb") == 0);
}

pt_progress_line pt_progress_line_open(int64_t done)
{
    if (!is_on_terminal())
        return (pt_progress_line){0};
    static char error_buffer[BUFSIZ];
    bool shares =
        isatty(STDERR_FILENO) && setvbuf(stderr, error_buffer, _IOLBF, sizeof error_buffer) == 0;
    return (pt_progress_line){.is_on = true,
                              .shares_with_errors = shares,
                              .first = done,
                              .timed_from = done,
                              .timed_from_s = pt_clock_seconds()};
}

static pt_short_text duration(double seconds)
{
    int whole = (int)fmin(ceil(seconds), INT32_MAX), days = whole / 86400;
    pt_short_text out;
    int used = days ? snprintf(out.text, sizeof out.text, "%dd ", days) : 0;
    snprintf(out.text + used, sizeof out.text - (size_t)used, "%d:%02d:%02d", whole / 3600 % 24,
             whole / 60 % 60, whole % 60);
    return out;
}

/* The columns that the line may take. A line that wrapped could not be erased, and a background job
 * gets none. */
static int room_in_terminal(void)
{
    pid_t foreground = tcgetpgrp(STDOUT_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return 0;
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (size.ws_col ? size.ws_col : 80) - 1;
}

/* The cursor returns to the line's start, and the code that erases it waits in the buffer of each
 * stream. So no other code that prints, ours or a library's, needs to know of the line. */
static void show(const pt_progress_line *line, const char *text)
{
    int room = room_in_terminal();
    if (!room)
        return;
    flockfile(stdout);
    flockfile(stderr);
    printf("%.*s" ERASE "\r", room, text);
    fflush(stdout);
    fputs(ERASE, stdout);
    if (line->shares_with_errors && !__fpending(stderr))
        fputs(ERASE, stderr);
    funlockfile(stderr);
    funlockfile(stdout);
}

static bool is_showing(const pt_progress_line *line)
{
    flockfile(stdout);
    flockfile(stderr);
    bool waits = __fpending(stdout) && (!line->shares_with_errors || __fpending(stderr));
    funlockfile(stderr);
    funlockfile(stdout);
    return waits;
}

void pt_progress_line_draw(pt_progress_line *line, int64_t done, int64_t total, double loss)
{
    if (!line->is_on)
        return;
    const double redraw_s = 0.1;
    double now_s = pt_clock_seconds();
    int64_t n_timed = done - line->timed_from;
    double update_s = n_timed ? (now_s - line->timed_from_s) / (double)n_timed : NAN;
    /* The first update pays for warming up, so it counts only until there is another. */
    if (n_timed && line->timed_from == line->first) {
        line->timed_from = done;
        line->timed_from_s = now_s;
    }
    if (now_s - line->drawn_s < redraw_s && is_showing(line))
        return;
    line->drawn_s = now_s;

    char text[160];
    int used = snprintf(text, sizeof text, "update %" PRId64 "/%" PRId64 " (%d%%)", done, total,
                        (int)(100 * (double)done / (double)total));
    if (n_timed)
        snprintf(text + used, sizeof text - (size_t)used, " | %s left | %.3g s/update | loss %.4g",
                 duration(update_s * (double)(total - done)).text, update_s, loss);
    show(line, text);
}

void pt_progress_line_close(pt_progress_line *line)
{
    if (!line->is_on)
        return;
    fflush(stdout);
    fflush(stderr);
    line->is_on = false;
}
