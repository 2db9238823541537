#include "exec/pace.h"

#include <assert.h>

static bool is_timed(const pt_action *action)
{
    return pt_action_is_pass(action) && action->pass.microbatch == 0;
}

pt_status pt_pace_open(pt_pace_slot *slot, pt_arena *arena, const pt_stage *stage,
                       pt_device *device, pt_error *err)
{
    const pt_config *config = stage->plan->config;
    void *memory = NULL;
    PT_TRY(device->api->alloc(device, PT_STAGING_MEMORY, 2 * sizeof *slot->sent, &memory, err));
    *slot = (pt_pace_slot){.sent = memory, .received = (pt_pace_extremes *)memory + 1};
    /* A graph of the whole iteration has no gaps for timers. */
    if (config->world_size == 1 || !config->logger.metrics_path ||
        config->model.cuda_graph_impl == PT_ITERATION_GRAPH)
        return PT_OK;
    for (int i = 0; i < stage->update.n_actions; i++)
        for (int end = 0; end < 2 && is_timed(&stage->update.actions[i]); end++) {
            // NOLINTNEXTLINE(bugprone-sizeof-expression)
            pt_event **added = PT_PUSH(arena, slot->timers, slot->n_timers);
            PT_TRY(device->api->new_timer(device, added, err));
        }
    return PT_OK;
}

void pt_pace_mark(pt_pace_slot *slot, pt_device *device, const pt_action *action)
{
    if (!slot || !slot->timers || !is_timed(action))
        return;
    assert(slot->n_recorded < slot->n_timers);
    device->api->record(device->main, slot->timers[slot->n_recorded++]);
}

double pt_pace_seconds(const pt_pace_slot *slot, pt_device *device, double otherwise)
{
    if (!slot->n_recorded || !device->api->reached(device, slot->timers[slot->n_recorded - 1]))
        return otherwise;
    double seconds = 0;
    for (int i = 0; i < slot->n_recorded; i += 2)
        seconds += device->api->seconds_between(device, slot->timers[i], slot->timers[i + 1]);
    return seconds;
}

/* Positive floats are ordered as their bits are, so one maximum finds a time and its rank. */
static uint32_t rank_bits(int world_size)
{
    uint32_t mask = 0;
    while (mask < (uint32_t)world_size - 1)
        mask = mask << 1 | 1;
    return mask;
}

typedef union {
    float seconds;
    uint32_t bits;
} tagged_time;

void pt_pace_compare(const pt_pace_slot *slot, const pt_groups *groups, pt_stream *stream,
                     void *scratch, double data_wait_s, double pass_s)
{
    *slot->sent = (pt_pace_extremes){.data_wait_s = (float)data_wait_s,
                                     .slowest = 0,
                                     .negated_fastest_s = pass_s > 0 ? (float)-pass_s : 0};
    if (!groups->world) {
        *slot->received = *slot->sent;
        return;
    }
    if (pass_s > 0) {
        tagged_time own = {(float)pass_s};
        own.bits = (own.bits & ~rank_bits(groups->world->size)) | (uint32_t)groups->rank;
        slot->sent->slowest = own.seconds;
    }
    int64_t bytes = sizeof *slot->sent;
    pt_launch(stream, &(pt_op){PT_OP_TRANSFER,
                               .transfer = {.to = scratch, .from = slot->sent, .bytes = bytes}});
    pt_groups_keep_largest(groups->world, stream,
                           pt_matrix_of(scratch, PT_F32, 1, bytes / (int64_t)sizeof(float)),
                           "the ranks' pace");
    pt_launch(stream,
              &(pt_op){PT_OP_TRANSFER,
                       .transfer = {.to = slot->received, .from = scratch, .bytes = bytes}});
}

pt_pace pt_pace_result(const pt_pace_slot *slot, int world_size)
{
    pt_pace_extremes all = *slot->received;
    /* A rank that had no measurement sent a zero. */
    if (all.negated_fastest_s == 0)
        return (pt_pace){.data_wait_s = all.data_wait_s,
                         .slowest_rank = world_size == 1 ? 0 : -1,
                         .slowest_s = NAN,
                         .fastest_s = NAN};
    tagged_time slowest = {all.slowest};
    return (pt_pace){.data_wait_s = all.data_wait_s,
                     .slowest_rank = (int)(slowest.bits & rank_bits(world_size)),
                     .slowest_s = fmaxf(all.slowest, -all.negated_fastest_s),
                     .fastest_s = -all.negated_fastest_s};
}
