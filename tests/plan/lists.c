/* What must hold of every action list, checked without running one. */
#include "base/count.h"
#include "plan/plan.h"
#include "support/files.h"
#include "support/settings.h"

static const pt_plan *plan_of(int ranks, const char *settings)
{
    return pt_plan_build(test_arena(), tiny_config(ranks, settings));
}

static bool share_memory(const pt_plan *plan, int a, int b)
{
    const pt_buffer *x = &plan->buffers[a], *y = &plan->buffers[b];
    return x->pool == y->pool && x->offset < y->offset + y->bytes &&
           y->offset < x->offset + x->bytes;
}

static bool conflict(const pt_plan *plan, const pt_action *a, const pt_action *b)
{
    int of_a[PT_ACTION_MAX_BUFFERS], n_a = pt_action_buffers(a, of_a);
    int of_b[PT_ACTION_MAX_BUFFERS], n_b = pt_action_buffers(b, of_b);
    for (int i = 0; i < n_a; i++)
        for (int j = 0; j < n_b; j++)
            if (share_memory(plan, of_a[i], of_b[j]))
                return true;
    return false;
}

/* Supposes that the side lane does nothing until it is waited for. Returns how many passes had side
 * work beside them. */
static int expect_no_race(const pt_plan *plan, const pt_action_list *list, const char *what)
{
    int ended = 0, overlapped = 0; /* Side actions before `ended` are known to be done. */
    for (int i = 0; i < list->n_actions; i++) {
        const pt_action *action = &list->actions[i];
        if (action->lane == PT_SIDE_LANE)
            continue;
        if (action->awaits)
            while (!list->actions[ended++].signals)
                cr_assert_lt(ended, i, "%s: action %d awaits no signal", what, i);
        int running = 0, signals = 0;
        for (int j = ended; j < i; j++) {
            const pt_action *other = &list->actions[j];
            running += other->lane == PT_SIDE_LANE;
            signals += other->signals;
            if (other->lane == PT_SIDE_LANE && conflict(plan, action, other))
                cr_assert_fail("%s: actions %d and %d race", what, j, i);
        }
        if (signals + action->awaits > list->n_events || (running && i == list->n_actions - 1))
            cr_assert_fail("%s: too few events or waits at action %d", what, i);
        overlapped += running && pt_action_is_pass(action);
    }
    return overlapped;
}

static void expect_live_buffers_apart(const pt_plan *plan, const pt_action_list *list,
                                      const char *what)
{
    /* Counted from 1, so that 0 is a buffer of the other list. */
    int *first = PT_NEW(test_arena(), int, plan->n_buffers);
    int *last = PT_NEW(test_arena(), int, plan->n_buffers);
    for (int i = 0; i < list->n_actions; i++) {
        int named[PT_ACTION_MAX_BUFFERS], count = pt_action_buffers(&list->actions[i], named);
        for (int b = 0; b < count; b++) {
            first[named[b]] = first[named[b]] ? first[named[b]] : i + 1;
            last[named[b]] = i + 1;
        }
    }
    for (int a = 1; a < plan->n_buffers; a++) {
        const pt_buffer *buffer = &plan->buffers[a];
        if (buffer->persistent)
            first[a] = 1, last[a] = list->n_actions;
        if (buffer->offset + buffer->bytes > plan->pool_bytes[buffer->pool])
            cr_assert_fail("%s: buffer %d leaves its pool", what, a);
        for (int b = 1; first[a] && b < a; b++)
            if (first[a] <= last[b] && first[b] <= last[a] && share_memory(plan, a, b))
                cr_assert_fail("%s: live buffers %d and %d share memory", what, a, b);
    }
}

Test(lists, no_layout_races_or_shares_live_memory)
{
    static const char *const variants[] = {
        OVERLAP,
        NO_OVERLAP,
        OVERLAP GPT2_LIKE DROPOUT,
        "ddp.overlap_grad_reduce=true ddp.overlap_param_gather=false",
        "ddp.overlap_grad_reduce=false ddp.overlap_param_gather=true",
        OVERLAP GPT2_LIKE BF16 "ddp.megatron_fsdp_grad_comm_dtype=bf16",
    };
    for (int i = 0; i < n_layouts; i++) {
        for (int v = 0; v < PT_LENGTH(variants); v++) {
            const char *what = text_of("dataset.split=8,2 %s %s", layouts[i].settings, variants[v]);
            const pt_plan *plan = plan_of(layouts[i].ranks, what);
            expect_no_race(plan, &plan->update, what);
            expect_no_race(plan, &plan->evaluation, what);
            expect_live_buffers_apart(plan, &plan->update, what);
            expect_live_buffers_apart(plan, &plan->evaluation, what);
        }
    }
}

static int count_kind(const pt_action_list *list, pt_action_kind kind)
{
    int count = 0;
    for (int i = 0; i < list->n_actions; i++)
        count += list->actions[i].kind == kind;
    return count;
}

Test(lists, overlap_puts_communication_beside_nearly_every_pass)
{
    const pt_plan *on = plan_of(4, HFSDP OVERLAP), *off = plan_of(4, HFSDP NO_OVERLAP);
    int passes = count_kind(&on->update, PT_FORWARD) + count_kind(&on->update, PT_BACKWARD);
    /* Only where the microbatch turns round are the next weights already there. */
    cr_expect_geq(expect_no_race(on, &on->update, "on"), passes - on->update.n_microbatches);
    cr_expect_eq(expect_no_race(off, &off->update, "off"), 0);
}

static bool writes_gradients_of(const pt_plan *plan, const pt_action *action, int unit)
{
    if (action->kind != PT_BACKWARD)
        return false;
    const pt_block_units *used = &plan->block_units[action->pass.block];
    return used->units[0] == unit || (used->count > 1 && used->units[1] == unit);
}

static void expect_reductions(const pt_plan *plan, int unit, pt_axis axis, const char *what)
{
    bool sharded = plan->placement.gradients & PT_AXIS(axis);
    int reductions = 0, last_backward = 0, last_reduction = 0;
    for (int i = 0; i < plan->update.n_actions; i++) {
        const pt_action *action = &plan->update.actions[i];
        if (writes_gradients_of(plan, action, unit))
            last_backward = i;
        if (action->kind == PT_REDUCE && action->move.unit == unit && action->move.axis == axis)
            reductions++, last_reduction = i;
    }
    int wanted = sharded ? plan->update.n_microbatches : plan->mesh.size[axis] > 1;
    cr_expect_eq(reductions, wanted, "%s: unit %d, axis %d", what, unit, axis);
    cr_expect(!wanted || last_reduction > last_backward, "%s: unit %d, axis %d", what, unit, axis);
}

Test(lists, a_partial_axis_reduces_once_after_the_last_microbatch_whatever_the_overlap)
{
    for (int i = 0; i < 2 * n_layouts; i++) {
        const char *what = text_of("%s %s", layouts[i / 2].settings,
                                   i % 2 ? GPT2_LIKE OVERLAP : GPT2_LIKE NO_OVERLAP);
        const pt_plan *plan = plan_of(layouts[i / 2].ranks, what);
        for (int unit = 0; unit < plan->n_units; unit++)
            for (pt_axis axis = 0; axis < PT_AXIS_COUNT; axis++)
                expect_reductions(plan, unit, axis, what);
    }
}

Test(lists, the_wire_type_reaches_every_reduction)
{
    const pt_plan *plan = plan_of(4, HFSDP BF16 "ddp.megatron_fsdp_grad_comm_dtype=bf16");
    cr_expect_gt(count_kind(&plan->update, PT_REDUCE), 0);
    for (int i = 0; i < plan->update.n_actions; i++) {
        const pt_action *action = &plan->update.actions[i];
        if (action->kind == PT_REDUCE)
            cr_expect_eq(plan->buffers[action->move.from.buffer].dtype, PT_BF16);
        if (action->kind == PT_UPDATE)
            cr_expect_eq(plan->buffers[action->move.from.buffer].dtype, PT_F32);
    }
}

Test(lists, bucket_size_sets_the_number_of_reductions)
{
    cr_expect_eq(count_kind(&plan_of(4, DISTOPT)->update, PT_REDUCE), 1);
    cr_expect_eq(count_kind(&plan_of(4, DISTOPT "ddp.bucket_size=10000")->update, PT_REDUCE), 3);
    cr_expect_eq(count_kind(&plan_of(4, DISTOPT "ddp.bucket_size=1")->update, PT_REDUCE), 6);
}
