#include "comm/collectives/thread_transport.h"

#include "base/count.h"
#include "comm/collectives/sum.h"

static pt_meeting *new_meeting(pt_thread_hub *hub, const pt_team *team)
{
    int size = team->group.size;
    pt_meeting *meeting = PT_NEW(&hub->arena, pt_meeting, 1);
    *meeting = (pt_meeting){
        .next = hub->meetings,
        .split = team->split,
        .first_rank = team->ranks[0],
        .awaited_round = PT_NEW(&hub->arena, int64_t, size),
        .signatures = PT_NEW(&hub->arena, pt_signature, size),
        .sends = PT_NEW(&hub->arena, const void *, size),
        .receives = PT_NEW(&hub->arena, void *, size),
        .offers = PT_NEW(&hub->arena, pt_offer, size),
    };
    pthread_cond_init(&meeting->moved_on, NULL);
    hub->meetings = meeting;
    return meeting;
}

static void *find_meeting(pt_team *team)
{
    pt_thread_hub *hub = team->endpoint->shared;
    pthread_mutex_lock(&hub->lock);
    pt_meeting *meeting = hub->meetings;
    while (meeting && (meeting->split != team->split || meeting->first_rank != team->ranks[0]))
        meeting = meeting->next;
    if (!meeting)
        meeting = new_meeting(hub, team);
    pthread_mutex_unlock(&hub->lock);
    return meeting;
}

static void abort_job(pt_endpoint *endpoint)
{
    pt_thread_hub *hub = endpoint->shared;
    pthread_mutex_lock(&hub->lock);
    hub->aborted = true;
    for (pt_meeting *meeting = hub->meetings; meeting; meeting = meeting->next)
        pthread_cond_broadcast(&meeting->moved_on);
    pthread_mutex_unlock(&hub->lock);
}

static bool is_aborted(pt_endpoint *endpoint)
{
    pt_thread_hub *hub = endpoint->shared;
    pthread_mutex_lock(&hub->lock);
    bool aborted = hub->aborted;
    pthread_mutex_unlock(&hub->lock);
    return aborted;
}

/* Needs the lock. Returns the round that begins when every member has arrived. */
static int64_t arrive(const pt_team *team)
{
    pt_meeting *meeting = team->link;
    int64_t next = meeting->round + 1;
    meeting->awaited_round[team->group.index] = next;
    if (++meeting->n_arrived == team->group.size) {
        meeting->n_arrived = 0;
        meeting->round = next;
        pthread_cond_broadcast(&meeting->moved_on);
    }
    return next;
}

static pt_status time_out(const pt_team *team, int64_t round, pt_error *err)
{
    const pt_meeting *meeting = team->link;
    pt_rank_list awaited = {0};
    for (int member = 0; member < team->group.size; member++)
        if (meeting->awaited_round[member] != round)
            pt_rank_list_add(&awaited, team->ranks[member], team->endpoint->hosts);
    return pt_signature_timed_out(team, &meeting->signatures[team->group.index], &awaited, err);
}

/* Needs the lock. Waits until every member has entered the collective. */
static pt_status await_entry(pt_thread_hub *hub, const pt_team *team, int64_t round, pt_error *err)
{
    pt_meeting *meeting = team->link;
    for (pt_wait wait = {0}; meeting->round < round; pt_thread_hub_doze(hub, &meeting->moved_on)) {
        if (hub->aborted)
            return pt_endpoint_echo(err);
        if (pt_wait_seconds(&wait) >= team->endpoint->timeout_s) {
            hub->aborted = true;
            return time_out(team, round, err);
        }
    }
    return PT_OK;
}

/* Either every member enters or none does, because one gives up only once the job is aborted, and
 * from then on none arrives. */
static pt_status enter(pt_thread_hub *hub, const pt_team *team, pt_error *err)
{
    pt_meeting *meeting = team->link;
    pthread_mutex_lock(&hub->lock);
    bool aborted = hub->aborted;
    int64_t round = aborted ? 0 : arrive(team);
    pthread_mutex_unlock(&hub->lock);
    if (aborted)
        return pt_endpoint_echo(err);
    /* The last to arrive still holds the lock, so taking it again would mean falling asleep. */
    if (pt_thread_hub_spin(hub, &meeting->round, round))
        return PT_OK;
    pthread_mutex_lock(&hub->lock);
    pt_status status = await_entry(hub, team, round, err);
    pthread_mutex_unlock(&hub->lock);
    return status;
}

/* Not even an abort ends this wait: peers are still using this rank's buffers, and they have only
 * copying left to do. */
static void leave(pt_thread_hub *hub, const pt_team *team)
{
    pt_meeting *meeting = team->link;
    pthread_mutex_lock(&hub->lock);
    int64_t round = arrive(team);
    pthread_mutex_unlock(&hub->lock);
    if (pt_thread_hub_spin(hub, &meeting->round, round))
        return;
    pthread_mutex_lock(&hub->lock);
    while (meeting->round < round)
        pthread_cond_wait(&meeting->moved_on, &hub->lock);
    pthread_mutex_unlock(&hub->lock);
}

static void all_gather(const pt_team *team, const pt_collective *collective)
{
    const pt_meeting *meeting = team->link;
    int64_t bytes = collective->count * pt_dtype_bytes(collective->dtype);
    for (int member = 0; member < team->group.size; member++) {
        char *slot = (char *)collective->receive + member * bytes;
        if (slot != meeting->sends[member])
            memcpy(slot, meeting->sends[member], (size_t)bytes);
    }
}

/* Each member sums one piece, which nobody else touches in any buffer, and hands every block of it
 * round while that is still in the cache. */
static void all_reduce(const pt_team *team, const pt_collective *collective)
{
    enum { BLOCK = 4096 };
    const pt_meeting *meeting = team->link;
    int size = team->group.size, index = team->group.index;
    int64_t item_bytes = pt_dtype_bytes(collective->dtype);
    int64_t piece = pt_round_up(pt_ceil_div(collective->count, size), BLOCK);
    int64_t end = pt_min((index + 1) * piece, collective->count);
    for (int64_t first = index * piece; first < end; first += BLOCK) {
        int64_t count = pt_min(BLOCK, end - first);
        char *sum = (char *)collective->receive + first * item_bytes;
        pt_sum_in_order(collective, sum, meeting->sends, size, first, count);
        for (int member = 0; member < size; member++)
            if (member != index)
                memcpy((char *)meeting->receives[member] + first * item_bytes, sum,
                       (size_t)(count * item_bytes));
    }
}

static void all_to_all(const pt_team *team, const pt_collective *collective)
{
    const pt_meeting *meeting = team->link;
    int size = team->group.size, index = team->group.index;
    int64_t item_bytes = pt_dtype_bytes(collective->dtype), n_received = 0;
    for (int member = 0; member < size; member++) {
        int64_t first = 0, count = pt_all_to_all_count(collective, size, member, index);
        for (int earlier = 0; earlier < index; earlier++)
            first += pt_all_to_all_count(collective, size, member, earlier);
        if (count > 0)
            memcpy((char *)collective->receive + n_received * item_bytes,
                   (const char *)meeting->sends[member] + first * item_bytes,
                   (size_t)(count * item_bytes));
        n_received += count;
    }
}

static void move_data(const pt_team *team, const pt_collective *collective)
{
    const pt_meeting *meeting = team->link;
    switch (collective->kind) {
    case PT_ALL_GATHER: all_gather(team, collective); break;
    case PT_ALL_REDUCE: all_reduce(team, collective); break;
    case PT_ALL_TO_ALL: all_to_all(team, collective); break;
    case PT_REDUCE_SCATTER:
        pt_sum_in_order(collective, collective->receive, meeting->sends, team->group.size,
                        team->group.index * collective->count, collective->count);
    }
}

static pt_status run(pt_team *team, const pt_collective *collective, pt_error *err)
{
    pt_thread_hub *hub = team->endpoint->shared;
    pt_meeting *meeting = team->link;
    int index = team->group.index;
    meeting->signatures[index] = pt_signature_of(team, collective);
    meeting->sends[index] = collective->send;
    meeting->receives[index] = collective->receive;

    PT_TRY(enter(hub, team, err));
    pt_status status = pt_signature_check(team, meeting->signatures, err);
    if (status == PT_OK && collective->count > 0)
        move_data(team, collective);
    leave(hub, team);
    return status;
}

const pt_transport pt_thread_transport = {.link = find_meeting,
                                          .run = run,
                                          .exchange = pt_thread_exchange,
                                          .abort = abort_job,
                                          .is_aborted = is_aborted};
