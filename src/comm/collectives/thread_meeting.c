#include "comm/collectives/thread_meeting.h"

#include <sched.h>
#include <time.h>

void pt_thread_hub_init(pt_thread_hub *hub, int world_size)
{
    cpu_set_t cores;
    *hub = (pt_thread_hub){
        .spins = sched_getaffinity(0, sizeof cores, &cores) == 0 && world_size <= CPU_COUNT(&cores),
    };
    pthread_mutex_init(&hub->lock, NULL);
}

void pt_thread_hub_destroy(pt_thread_hub *hub)
{
    for (pt_meeting *meeting = hub->meetings; meeting; meeting = meeting->next)
        pthread_cond_destroy(&meeting->moved_on);
    pthread_mutex_destroy(&hub->lock);
    pt_arena_free(&hub->arena);
}

void pt_thread_hub_doze(pt_thread_hub *hub, pthread_cond_t *signal)
{
    const long second_ns = 1000000000;
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += second_ns / 10;
    until.tv_sec += until.tv_nsec / second_ns;
    until.tv_nsec %= second_ns;
    pthread_cond_clockwait(signal, &hub->lock, CLOCK_MONOTONIC, &until);
}

bool pt_thread_hub_spin(const pt_thread_hub *hub, const _Atomic int64_t *counter, int64_t target)
{
    const double spin_s = 50e-6;
    for (pt_wait wait = {0}; *counter < target;)
        if (!hub->spins || pt_wait_seconds(&wait) >= spin_s)
            return false;
    return true;
}
