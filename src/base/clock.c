#include "base/clock.h"

#include <math.h>
#include <sched.h>
#include <time.h>

double pt_clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double pt_wait_seconds(pt_wait *wait)
{
    const double longest_gap_s = 0.5;
    double now_s = pt_clock_seconds();
    if (wait->read_at_s > 0)
        wait->waited_s += fmin(now_s - wait->read_at_s, longest_gap_s);
    wait->read_at_s = now_s;
    return wait->waited_s;
}

bool pt_wait_pause(pt_wait *wait, double limit_s)
{
    double waited_s = pt_wait_seconds(wait);
    if (waited_s >= limit_s)
        return false;
    /* Sleeping for a sixteenth of the wait so far makes it at most that much longer. */
    if (waited_s < 500e-6)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * fmin(waited_s / 16, 2e-3))}, NULL);
    return true;
}
