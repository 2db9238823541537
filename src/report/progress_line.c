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
#include "base/count.h"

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

pt_progress_line pt_progress_line_open(void)
{
    if (!is_on_terminal())
        return (pt_progress_line){0};
    static char error_buffer[BUFSIZ];
    bool shares =
        isatty(STDERR_FILENO) && setvbuf(stderr, error_buffer, _IOLBF, sizeof error_buffer) == 0;
    return (pt_progress_line){.is_on = true, .shares_with_errors = shares};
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

/* "41.3k tok/s | MFU 38%", which is short enough for a line of 80 columns. */
static pt_short_text speed_of(const pt_outlook *outlook)
{
    static const char *const prefixes[] = {"", "k", "M", "G"};
    double rate = outlook->tokens_per_s;
    int power = 0;
    for (; rate >= 999.5 && power + 1 < PT_LENGTH(prefixes); power++)
        rate /= 1000;
    pt_short_text out;
    int used = snprintf(out.text, sizeof out.text, "%.3g%s tok/s", rate, prefixes[power]);
    if (isfinite(outlook->mfu))
        snprintf(out.text + used, sizeof out.text - (size_t)used, " | MFU %.0f%%",
                 100 * outlook->mfu);
    return out;
}

void pt_progress_line_draw(pt_progress_line *line, int64_t done, int64_t total,
                           const pt_outlook *outlook)
{
    if (!line->is_on)
        return;
    const double redraw_s = 0.1;
    double now_s = pt_clock_seconds();
    if (now_s - line->drawn_s < redraw_s && is_showing(line))
        return;
    line->drawn_s = now_s;

    char text[160];
    int used = snprintf(text, sizeof text, "update %" PRId64 "/%" PRId64 " (%d%%)", done, total,
                        (int)(100 * (double)done / (double)total));
    if (outlook->n_noted)
        snprintf(text + used, sizeof text - (size_t)used,
                 " | %s left | %s | loss %.4g | %.3g s/update", pt_outlook_time_left(outlook).text,
                 speed_of(outlook).text, outlook->loss, outlook->update_s);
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
