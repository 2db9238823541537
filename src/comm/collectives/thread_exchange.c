/* Messages between threads. Nothing is buffered: once both ends have offered a message, either
 * copies it straight from one buffer to the other. Every static function needs the hub's lock. */
#include "comm/collectives/thread_meeting.h"

static void announce(pt_meeting *meeting)
{
    meeting->n_offer_changes++;
    pthread_cond_broadcast(&meeting->moved_on);
}

/* Returns the index in the peer's offer of the other end of `message`, or -1. */
static int other_end(const pt_team *team, const pt_message *message)
{
    const pt_offer *offer = &((pt_meeting *)team->link)->offers[message->peer];
    for (int i = 0; offer->exchange && i < offer->exchange->n_messages; i++) {
        const pt_message *other = &offer->exchange->messages[i];
        if (!offer->matched[i] && other->peer == team->group.index &&
            other->sends != message->sends)
            return i;
    }
    return -1;
}

static pt_status deliver(pt_thread_hub *hub, const pt_team *team, int sender, int nth_sent,
                         int receiver, int nth_received, pt_error *err)
{
    pt_meeting *meeting = team->link;
    pt_offer *from = &meeting->offers[sender], *to = &meeting->offers[receiver];
    const pt_message *sent = &from->exchange->messages[nth_sent];
    const pt_message *received = &to->exchange->messages[nth_received];
    pt_label labels[] = {pt_label_of(from->exchange, sent), pt_label_of(to->exchange, received)};
    PT_TRY(pt_label_check(team, sender, &labels[0], receiver, &labels[1], err));

    int64_t bytes = from->exchange->count * pt_dtype_bytes(from->exchange->dtype);
    from->matched[nth_sent] = to->matched[nth_received] = true;
    pthread_mutex_unlock(&hub->lock);
    if (bytes > 0)
        memcpy(received->data, sent->data, (size_t)bytes);
    pthread_mutex_lock(&hub->lock);
    from->ended[nth_sent] = to->ended[nth_received] = true;
    announce(meeting);
    return PT_OK;
}

/* Delivers those of this member's messages that it can. */
static pt_status deliver_offered(pt_thread_hub *hub, const pt_team *team, pt_error *err)
{
    int index = team->group.index;
    const pt_offer *own = &((pt_meeting *)team->link)->offers[index];
    for (int i = 0; i < own->exchange->n_messages && !hub->aborted; i++) {
        const pt_message *message = &own->exchange->messages[i];
        int other = own->matched[i] ? -1 : other_end(team, message);
        if (other >= 0)
            PT_TRY(message->sends ? deliver(hub, team, index, i, message->peer, other, err)
                                  : deliver(hub, team, message->peer, other, index, i, err));
    }
    return PT_OK;
}

static int count_set(const bool *flags)
{
    int count = 0;
    for (int i = 0; i < PT_EXCHANGE_MAX_MESSAGES; i++)
        count += flags[i];
    return count;
}

static void await_change(pt_thread_hub *hub, pt_meeting *meeting, int64_t n_seen)
{
    pthread_mutex_unlock(&hub->lock);
    pt_thread_hub_spin(hub, &meeting->n_offer_changes, n_seen + 1);
    pthread_mutex_lock(&hub->lock);
    if (meeting->n_offer_changes == n_seen && !hub->aborted)
        pt_thread_hub_doze(hub, &meeting->moved_on);
}

static pt_status see_through(pt_thread_hub *hub, const pt_team *team, pt_error *err)
{
    pt_meeting *meeting = team->link;
    const pt_offer *own = &meeting->offers[team->group.index];
    for (pt_wait wait = {0};;) {
        int64_t n_seen = meeting->n_offer_changes;
        PT_TRY(deliver_offered(hub, team, err));
        if (count_set(own->ended) == own->exchange->n_messages)
            return PT_OK;
        if (hub->aborted)
            return pt_endpoint_echo(err);
        if (pt_wait_seconds(&wait) >= team->endpoint->timeout_s)
            return pt_exchange_timed_out(team, own->exchange, own->ended, err);
        await_change(hub, meeting, n_seen);
    }
}

pt_status pt_thread_exchange(pt_team *team, const pt_exchange *exchange, pt_error *err)
{
    pt_thread_hub *hub = team->endpoint->shared;
    pt_meeting *meeting = team->link;
    pt_offer *own = &meeting->offers[team->group.index];
    pthread_mutex_lock(&hub->lock);
    own->exchange = exchange;
    announce(meeting);
    pt_status status = see_through(hub, team, err);

    /* After a failure no copy begins, but a peer may be in the middle of one. */
    hub->aborted |= status != PT_OK;
    while (count_set(own->ended) < count_set(own->matched))
        pthread_cond_wait(&meeting->moved_on, &hub->lock);
    *own = (pt_offer){0};
    pthread_mutex_unlock(&hub->lock);
    return status;
}
