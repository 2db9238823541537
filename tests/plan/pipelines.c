/* Pipeline schedules, played out on paper. */
#include "base/count.h"
#include "plan/plan.h"
#include "support/files.h"
#include "support/settings.h"

enum { MOST_STAGES = 6 };

static const pt_plan *pipeline(int pp, int vpp, int n_microbatches, const char *settings)
{
    return pt_plan_build(
        test_arena(),
        tiny_config(pp, text_of("model.pipeline_model_parallel_size=%d model.num_layers=%d "
                                "model.virtual_pipeline_model_parallel_size=%d dataset.split=8,2 "
                                "train.global_batch_size=%d %s",
                                pp, pp * vpp, vpp, n_microbatches, settings)));
}

/* A stage that does one action at a time, and whose sends wait for their receives. */
typedef struct {
    const pt_action *at, *end;
    unsigned matched; /* Of the messages of the exchange that it is in. */
} player;

static bool meet(player *players, int stage, int index)
{
    player *self = &players[stage];
    const pt_planned_message *own = &self->at->exchange.messages[index];
    player *peer = &players[own->stage];
    if (self->matched >> index & 1 || peer->at == peer->end || peer->at->kind != PT_EXCHANGE)
        return false;
    for (int i = 0; i < peer->at->exchange.n_messages; i++) {
        const pt_planned_message *other = &peer->at->exchange.messages[i];
        if (peer->matched >> i & 1 || other->stage != stage || other->sends == own->sends)
            continue;
        if (other->microbatch != own->microbatch)
            cr_assert_fail("microbatch %d meets %d", own->microbatch, other->microbatch);
        self->matched |= 1u << index;
        peer->matched |= 1u << i;
        return true;
    }
    return false;
}

static bool advance(player *players, int stage)
{
    player *self = &players[stage];
    if (self->at == self->end)
        return false;
    int n_messages = self->at->kind == PT_EXCHANGE ? self->at->exchange.n_messages : 0;
    for (int i = 0; i < n_messages; i++)
        if (meet(players, stage, i))
            return true;
    if (self->matched != (1u << n_messages) - 1)
        return false;
    *self = (player){self->at + 1, self->end, 0};
    return true;
}

static bool runs_to_its_end(const pt_plan *plan, bool training)
{
    int pp = plan->mesh.size[PT_PP];
    player players[MOST_STAGES];
    for (int i = 0; i < pp; i++) {
        const pt_action_list *list =
            training ? &plan->stages[i].update : &plan->stages[i].evaluation;
        players[i] = (player){list->actions, list->actions + list->n_actions, 0};
    }
    for (int stage = 0, idle = 0; idle < pp; stage = (stage + 1) % pp)
        idle = advance(players, stage) ? 0 : idle + 1;
    bool ended = true;
    for (int i = 0; i < pp; i++)
        ended &= players[i].at == players[i].end;
    return ended;
}

/* The most tasks that a stage has taken forward and not yet back. */
static int most_in_flight(const pt_stage *stage)
{
    int now = 0, most = 0;
    for (int i = 0; i < stage->update.n_actions; i++) {
        const pt_action *action = &stage->update.actions[i];
        if (pt_action_is_pass(action) &&
            stage->plan->model.blocks[action->pass.block].type->module == PT_MLP_MODULE)
            now += action->kind == PT_FORWARD ? 1 : -1;
        most = (int)pt_max(most, now);
    }
    return most;
}

static void expect_textbook(int pp, int vpp, int n_microbatches, int group)
{
    const char *what = text_of("pp %d, vpp %d, M %d, group %d", pp, vpp, n_microbatches, group);
    const pt_plan *plan = pipeline(pp, vpp, n_microbatches,
                                   text_of("model.microbatch_group_size_per_vp_stage=%d", group));
    cr_expect(runs_to_its_end(plan, true) && runs_to_its_end(plan, false), "%s", what);

    /* With fewer microbatches than stages, one microbatch's own journey sets the time. */
    double busy = vpp * n_microbatches;
    double idle = fmax(pp - 1, vpp * pp + n_microbatches - 1 - busy);
    cr_expect_float_eq(plan->bubble, idle / busy, 1e-12, "%s: %g", what, plan->bubble);

    for (int stage = 0; stage < pp; stage++) {
        int megatrons = vpp == 1 ? pp - stage : 2 * (pp - stage - 1) + (vpp - 1) * group + 1;
        if (vpp == 1 || n_microbatches % group == 0)
            cr_expect_eq(most_in_flight(&plan->stages[stage]), pt_min(megatrons, (int)busy), "%s",
                         what);
    }
}

Test(pipelines, no_schedule_needs_buffering_and_each_has_the_textbook_bubble_and_memory)
{
    for (int pp = 1; pp <= MOST_STAGES; pp++)
        for (int vpp = 1; vpp <= 3; vpp++)
            for (int n_microbatches = 1; n_microbatches <= 2 * pp + 3; n_microbatches++)
                for (int group = pp; group <= pp + 2 * (vpp > 1); group += 2)
                    expect_textbook(pp, vpp, n_microbatches, group);
}

/* How many forward passes a stage has made when it starts to gather its last unit. */
static int forwards_before_last_gather(const pt_stage *stage)
{
    int forwards = 0, before = -1;
    for (int i = 0; i < stage->update.n_actions; i++) {
        const pt_action *action = &stage->update.actions[i];
        forwards += action->kind == PT_FORWARD &&
                    stage->plan->model.blocks[action->pass.block].type->module == PT_MLP_MODULE;
        if (action->kind == PT_GATHER && action->lane == PT_DATA_LANE)
            before = forwards;
    }
    return before;
}

Test(pipelines, aligned_gathers_start_on_all_stages_at_once_and_others_a_chunk_ahead)
{
    for (int aligned = 0; aligned < 2; aligned++) {
        const pt_plan *plan = pt_plan_build(
            test_arena(), tiny_config(8, text_of(PP(4) VPP(3) DISTOPT OVERLAP
                                                 "model.num_layers=12 ddp.align_param_gather=%s",
                                                 aligned ? "true" : "false")));
        /* Each stage starts one task after the one before. The second round starts at task 4. */
        for (int stage = 0; stage < 4; stage++)
            cr_expect_eq(forwards_before_last_gather(&plan->stages[stage]), 4 - aligned * stage);
    }
}
