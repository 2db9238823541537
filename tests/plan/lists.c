/* What must hold of every action list, checked without running one. */
#include "base/count.h"
#include "plan/plan.h"
#include "support/files.h"
#include "support/settings.h"

static const pt_stage *stages_of(int ranks, const char *settings)
{
    return pt_plan_build(test_arena(), tiny_config(ranks, settings))->stages;
}

static bool share_memory(const pt_stage *stage, int a, int b)
{
    const pt_buffer *x = &stage->buffers[a], *y = &stage->buffers[b];
    return x->pool == y->pool && x->offset < y->offset + y->bytes &&
           y->offset < x->offset + x->bytes;
}

static bool conflict(const pt_stage *stage, const pt_action *a, const pt_action *b)
{
    int of_a[PT_ACTION_MAX_BUFFERS], n_a = pt_action_buffers(a, of_a);
    int of_b[PT_ACTION_MAX_BUFFERS], n_b = pt_action_buffers(b, of_b);
    for (int i = 0; i < n_a; i++)
        for (int j = 0; j < n_b; j++)
            if (share_memory(stage, of_a[i], of_b[j]))
                return true;
    return false;
}

/* Supposes that a lane does nothing until it is waited for. Returns how many passes had its work
 * beside them. */
static int expect_no_race(const pt_stage *stage, const pt_action_list *list, pt_lane lane,
                          const char *what)
{
    int ended = 0, overlapped = 0; /* The lane's actions before `ended` are known to be done. */
    for (int i = 0; i < list->n_actions; i++) {
        const pt_action *action = &list->actions[i];
        if (action->lane == lane)
            continue;
        for (bool found = !action->awaits[lane]; !found; ended++) {
            if (ended == i)
                cr_assert_fail("%s: action %d awaits no signal", what, i);
            found = list->actions[ended].lane == lane && list->actions[ended].signals;
        }
        int running = 0, signals = 0;
        for (const pt_action *other = &list->actions[ended]; other < action; other++) {
            running += other->lane == lane;
            signals += other->lane == lane && other->signals;
            if (other->lane == lane && conflict(stage, action, other))
                cr_assert_fail("%s: action %d races with lane %d", what, i, lane);
        }
        if (signals + action->awaits[lane] > list->n_events[lane] ||
            (running && i == list->n_actions - 1))
            cr_assert_fail("%s: too few events or waits at action %d", what, i);
        overlapped += running && pt_action_is_pass(action);
    }
    return overlapped;
}

static void expect_live_buffers_apart(const pt_stage *stage, const pt_action_list *list,
                                      const char *what)
{
    /* Actions count from 1, so that 0 marks a buffer of the other list. */
    int *first = PT_NEW(test_arena(), int, stage->n_buffers);
    int *last = PT_NEW(test_arena(), int, stage->n_buffers);
    for (int i = 0; i < list->n_actions; i++) {
        int named[PT_ACTION_MAX_BUFFERS], count = pt_action_buffers(&list->actions[i], named);
        for (int b = 0; b < count; b++) {
            first[named[b]] = first[named[b]] ? first[named[b]] : i + 1;
            last[named[b]] = i + 1;
        }
    }
    for (int a = 1; a < stage->n_buffers; a++) {
        const pt_buffer *buffer = &stage->buffers[a];
        if (buffer->persistent)
            first[a] = 1, last[a] = list->n_actions;
        if (buffer->offset + buffer->bytes > stage->pool_bytes[buffer->pool])
            cr_assert_fail("%s: buffer %d leaves its pool", what, a);
        for (int b = 1; first[a] && b < a; b++)
            if (first[a] <= last[b] && first[b] <= last[a] && share_memory(stage, a, b))
                cr_assert_fail("%s: live buffers %d and %d share memory", what, a, b);
    }
}

static void expect_sound(layout l, const char *variant)
{
    const char *what = text_of("dataset.split=8,2 %s %s", l.settings, variant);
    const pt_plan *plan = stages_of(l.ranks, what)->plan;
    for (int i = 0; i < 2 * plan->mesh.size[PT_PP]; i++) {
        const pt_stage *stage = &plan->stages[i / 2];
        const pt_action_list *list = i % 2 ? &stage->evaluation : &stage->update;
        expect_no_race(stage, list, PT_DATA_LANE, what);
        expect_no_race(stage, list, PT_PIPE_LANE, what);
        expect_live_buffers_apart(stage, list, what);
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
        OVERLAP GPT2_LIKE NVFP4 BF16_GRADIENTS FP32_SUMS OFFLOAD(0.5),
        "ddp.overlap_grad_reduce=false" DELAYED BF16_GRADIENTS FP32_SUMS EXACT_MUON,
    };
    for (int v = 0; v < PT_LENGTH(variants); v++) {
        for (int i = 0; i < n_layouts; i++)
            expect_sound(layouts[i], variants[v]);
        for (int i = 0; i < n_expert_splits; i++)
            expect_sound(expert_splits[i],
                         text_of(SPLITTABLE EXPERTS "train.global_batch_size=8 "
                                                    "model.moe_router_enable_expert_bias=true %s",
                                 variants[v]));
        for (int i = 0; i < n_splits; i++)
            expect_sound(splits[i],
                         text_of(SPLITTABLE "train.global_batch_size=12 %s", variants[v]));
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
    const pt_stage *on = stages_of(4, HFSDP OVERLAP), *off = stages_of(4, HFSDP NO_OVERLAP);
    int passes = count_kind(&on->update, PT_FORWARD) + count_kind(&on->update, PT_BACKWARD);
    /* The next weights are already there only where a microbatch turns from forward to backward. */
    cr_expect_geq(expect_no_race(on, &on->update, PT_DATA_LANE, "on"),
                  passes - on->update.n_microbatches);
    cr_expect_eq(expect_no_race(off, &off->update, PT_DATA_LANE, "off"), 0);
}

Test(lists, messages_travel_beside_passes)
{
    const pt_stage *stages = stages_of(4, PP(4) VPP(2) "model.num_layers=8");
    for (int i = 0; i < 4; i++) {
        const pt_action_list *list = &stages[i].update;
        cr_expect_geq(expect_no_race(&stages[i], list, PT_PIPE_LANE, "interleaved"),
                      count_kind(list, PT_BACKWARD) / 2);
    }
}

static bool writes_gradients_of(const pt_stage *stage, const pt_action *action, int unit)
{
    if (action->kind != PT_BACKWARD)
        return false;
    const pt_block_units *used = &stage->block_units[action->pass.block];
    return used->units[0] == unit || (used->count > 1 && used->units[1] == unit);
}

static void expect_reductions(const pt_stage *stage, int unit, pt_axis axis, const char *what)
{
    bool sharded = stage->units[unit].placement.gradients & PT_AXIS(axis);
    int reductions = 0, last_backward = 0, last_reduction = 0;
    for (int i = 0; i < stage->update.n_actions; i++) {
        const pt_action *action = &stage->update.actions[i];
        if (writes_gradients_of(stage, action, unit))
            last_backward = i;
        if (action->kind == PT_REDUCE && action->move.unit == unit && action->move.axis == axis)
            reductions++, last_reduction = i;
    }
    int wanted = sharded ? stage->update.n_microbatches : stage->plan->mesh.size[axis] > 1;
    cr_expect_eq(reductions, wanted, "%s: unit %d, axis %d", what, unit, axis);
    cr_expect(!wanted || last_reduction > last_backward, "%s: unit %d, axis %d", what, unit, axis);
}

Test(lists, a_partial_axis_reduces_once_after_the_last_microbatch_whatever_the_overlap)
{
    for (int i = 0; i < 2 * n_layouts; i++) {
        const char *what = text_of("%s %s", layouts[i / 2].settings,
                                   i % 2 ? GPT2_LIKE OVERLAP : GPT2_LIKE NO_OVERLAP);
        const pt_stage *stage = stages_of(layouts[i / 2].ranks, what);
        for (int unit = 0; unit < stage->n_units; unit++)
            for (pt_axis axis = PT_INNER; axis <= PT_OUTER; axis++)
                expect_reductions(stage, unit, axis, what);
    }
}

Test(lists, the_wire_type_reaches_every_reduction)
{
    const pt_stage *stage = stages_of(4, HFSDP BF16 "ddp.megatron_fsdp_grad_comm_dtype=bf16");
    cr_expect_gt(count_kind(&stage->update, PT_REDUCE), 0);
    for (int i = 0; i < stage->update.n_actions; i++) {
        const pt_action *action = &stage->update.actions[i];
        if (action->kind == PT_REDUCE)
            cr_expect_eq(stage->buffers[action->move.from.buffer].dtype, PT_BF16);
    }
    for (int unit = 0; unit < stage->n_units; unit++)
        cr_expect_eq(stage->buffers[stage->unit_buffers[unit].gradients].dtype, PT_F32);
}

Test(lists, fp32_accumulation_replaces_every_reduction_and_sends_16_bits)
{
    static const char *const precisions[] = {BF16, FP16, DELAYED, MXFP8, NVFP4};
    for (int i = 0; i < n_layouts * PT_LENGTH(precisions); i++) {
        layout l = layouts[i % n_layouts];
        const char *what =
            text_of(EXPERTS "%s" BF16_GRADIENTS "%s", precisions[i / n_layouts], l.settings);
        const pt_stage *stage = stages_of(l.ranks, text_of("%s" FP32_SUMS, what));
        cr_expect_eq(count_kind(&stage->update, PT_REDUCE), 0, "%s", what);
        cr_expect_eq(count_kind(&stage->update, PT_GRADIENT_ALL_TO_ALL),
                     count_kind(&stages_of(l.ranks, what)->update, PT_REDUCE), "%s", what);
        for (const pt_action *a = stage->update.actions;
             a < stage->update.actions + stage->update.n_actions; a++)
            if (a->kind == PT_GRADIENT_ALL_TO_ALL &&
                pt_dtype_bytes(stage->buffers[a->move.from.buffer].dtype) != 2)
                cr_expect_fail("%s", what);
    }
}

static double gathered_bytes(const char *settings)
{
    const pt_stage *stage = stages_of(
        4, text_of("model.hidden_size=512 model.ffn_hidden_size=4096 model.num_layers=8 %s",
                   settings));
    int64_t bytes = 0;
    for (const pt_action *a = stage->update.actions;
         a < stage->update.actions + stage->update.n_actions; a++)
        bytes += a->kind == PT_GATHER ? stage->buffers[a->move.to.buffer].bytes : 0;
    return (double)bytes;
}

Test(lists, a_quantised_parameter_gather_sends_fp8_or_fp4_codes)
{
    for (int fsdp = 0; fsdp < 2; fsdp++) {
        const char *sharding = fsdp ? FSDP2 : DISTOPT;
        double in_bf16 = gathered_bytes(text_of(BF16 "%s", sharding));
        cr_expect_float_eq(gathered_bytes(text_of(DELAYED "%s", sharding)) / in_bf16, 8 / 16.0,
                           0.005);
        cr_expect_float_eq(gathered_bytes(text_of(MXFP8 "%s", sharding)) / in_bf16, 8.25 / 16,
                           0.005);
        cr_expect_float_eq(gathered_bytes(text_of(NVFP4 "%s", sharding)) / in_bf16, 4 / 16.0,
                           0.005);
    }
}

Test(lists, offloaded_state_comes_and_goes_beside_the_updates)
{
    const pt_action_list *list = &stages_of(2, BF16 DISTOPT OFFLOAD(1))->update;
    int fetching = 0, storing = 0, n_updates = 0, n_beside_both = 0;
    for (const pt_action *a = list->actions; a < list->actions + list->n_actions; a++) {
        fetching += (a->kind == PT_FETCH) - (a->kind == PT_UPDATE && a->awaits[PT_DATA_LANE]);
        storing += (a->kind == PT_STORE) - a->awaits[PT_PIPE_LANE];
        n_updates += a->kind == PT_UPDATE;
        n_beside_both += a->kind == PT_UPDATE && fetching && storing;
    }
    cr_expect(n_updates > 10 && n_beside_both == n_updates - 2, "%d of %d", n_beside_both,
              n_updates);
}

Test(lists, muon_orthogonalises_each_matrix_once_and_keeps_every_rank_busy)
{
    /* A layer has q, k, v, their projection, a router, and two matrices for each of 12 experts. */
    const pt_muon_plan *muon = &stages_of(8, EXACT_MUON EXPERTS EP(4) HSDP)->muon;
    cr_expect_eq(muon->n_matrices, 2 * (5 + 24));
    cr_expect_eq(muon->n_rounds, 8);
    for (int i = 0; i < 2 * 24; i++) {
        const pt_muon_matrix *expert = pt_muon_owned(muon, i / 8, i % 8);
        cr_expect_eq(expert->expert / 3, pt_mesh_index(&muon->mesh, i % 8, PT_EP));
    }
}

Test(lists, bucket_size_sets_the_number_of_reductions)
{
    cr_expect_eq(count_kind(&stages_of(4, DISTOPT)->update, PT_REDUCE), 1);
    cr_expect_eq(count_kind(&stages_of(4, DISTOPT "ddp.bucket_size=10000")->update, PT_REDUCE), 3);
    cr_expect_eq(count_kind(&stages_of(4, DISTOPT "ddp.bucket_size=1")->update, PT_REDUCE), 6);
}
