#include "train/trainer.h"

#include <assert.h>

#include "base/clock.h"
#include "config/updates.h"
#include "exec/driver.h"
#include "exec/feed.h"
#include "optim/schedule.h"
#include "train/stop.h"

pt_status pt_trainer_open(pt_trainer *trainer, pt_arena *arena, const pt_inputs *inputs,
                          pt_device *device, pt_comm *comm, pt_error *err)
{
    const pt_plan *plan = inputs->plan;
    *trainer = (pt_trainer){.inputs = inputs,
                            .sample = pt_sample_new(arena, plan->config->dataset.seq_length)};
    PT_TRY(pt_driver_open(&trainer->executor, arena, plan, device, comm, err));

    const pt_stage *stage = trainer->executor.stage;
    int64_t feed_bytes = stage->buffers[stage->feed].bytes;
    for (int i = 0; i < PT_STEPS_IN_FLIGHT; i++) {
        pt_trainer_slot *slot = &trainer->slots[i];
        void *memory = NULL;
        PT_TRY(device->api->alloc(device, PT_STAGING_MEMORY,
                                  feed_bytes + (int64_t)sizeof(pt_step_state), &memory, err));
        slot->feed = memory;
        slot->outcome = pt_offset(slot->feed, feed_bytes);
        PT_TRY(device->api->new_timer(device, &slot->began, err));
        PT_TRY(device->api->new_timer(device, &slot->done, err));
        PT_TRY(pt_pace_open(&slot->pace, arena, stage, device, err));
    }
    PT_TRY(pt_resume(&trainer->origin, arena, &trainer->executor, inputs, err));
    trainer->inputs = trainer->origin.inputs;
    trainer->updates_done = trainer->origin.progress.updates_done;
    trainer->scaler = trainer->origin.progress.scaler;
    return PT_OK;
}

static pt_progress progress_after(const pt_trainer *trainer, int64_t n_updates,
                                  int64_t updates_done)
{
    int64_t batch = trainer->inputs->plan->config->train.global_batch_size;
    pt_progress start = trainer->origin.progress;
    return (pt_progress){.iteration = start.iteration + n_updates,
                         .consumed_samples = start.consumed_samples + n_updates * batch,
                         .updates_done = updates_done,
                         .scheduled_samples =
                             start.scheduled_samples + (updates_done - start.updates_done) * batch,
                         .scaler = trainer->scaler};
}

pt_progress pt_trainer_progress(const pt_trainer *trainer)
{
    return progress_after(trainer, trainer->n_collected, trainer->updates_done);
}

static pt_rates rates_after(const pt_trainer *trainer, int64_t updates_done)
{
    const pt_optimizer_config *optimizer = &trainer->inputs->plan->config->optimizer;
    pt_rates rates = pt_schedule_rates(trainer->origin.schedule,
                                       progress_after(trainer, 0, updates_done).scheduled_samples);
    rates.correction1 = 1 - pow(optimizer->adam_beta1, (double)updates_done + 1);
    rates.correction2 = 1 - pow(optimizer->adam_beta2, (double)updates_done + 1);
    return rates;
}

static pt_trainer_slot slot_of(const pt_trainer *trainer, int64_t batch)
{
    return trainer->slots[batch % PT_STEPS_IN_FLIGHT];
}

/* Makes every rank skip this update, by a loss of NaN. The tokens become zeros, which every kernel
 * can take. */
static void poison(pt_feed_head *feed, pt_feed_layout layout)
{
    memset(feed + 1, 0, (size_t)layout.end - sizeof *feed);
    feed->totals.loss.sum = NAN;
    feed->totals.n_failed = 1;
}

static pt_status queue_batch(pt_trainer *trainer, const pt_action_list *list, pt_split split,
                             int64_t batch, pt_error *err)
{
    pt_executor *executor = &trainer->executor;
    const pt_plan *plan = executor->plan;
    pt_stream *main = executor->device->main;
    pt_trainer_slot *slot = &trainer->slots[batch % PT_STEPS_IN_FLIGHT];
    executor->device->api->record(main, slot->began);
    slot->feed->totals = (pt_totals){.n_stopping = pt_stop_cause(plan->config) != NULL,
                                     .n_saving = trainer->asks_to_save};
    int64_t first_sample = list->training ? progress_after(trainer, batch, 0).consumed_samples
                                          : batch * plan->config->validation.eval_global_batch_size;
    double began_s = pt_clock_seconds();
    pt_status read = pt_feed_read(plan, trainer->inputs->dataset, executor->rank, list, split,
                                  first_sample, &trainer->sample, slot->feed, err);
    if (read != PT_OK && !trainer->defers_faults)
        return read;
    pt_fault_note(&trainer->fault, read, err);
    if (trainer->fault.status != PT_OK)
        poison(slot->feed, pt_plan_feed(plan, list));
    double data_wait_s = pt_clock_seconds() - began_s;

    pt_transfer_op in = {.to = pt_executor_buffer(executor, executor->stage->feed),
                         .from = slot->feed,
                         .bytes = pt_plan_feed(plan, list).end};
    pt_transfer_op out = {.to = slot->outcome,
                          .from = pt_executor_buffer(executor, executor->stage->step_state),
                          .bytes = sizeof *slot->outcome};
    pt_launch(main, &(pt_op){PT_OP_TRANSFER, .transfer = in});
    slot->pace.n_recorded = 0;
    executor->pace = list->training ? &slot->pace : NULL;
    pt_status status = pt_driver_run(executor, list, err);
    executor->pace = NULL;
    PT_TRY(status);
    if (list->training && plan->config->logger.metrics_path)
        pt_pace_compare(&slot->pace, &executor->groups, main,
                        pt_executor_buffer(executor, executor->stage->start_up), data_wait_s,
                        pt_pace_seconds(&slot->pace, executor->device, trainer->pass_s));
    pt_launch(main, &(pt_op){PT_OP_TRANSFER, .transfer = out});
    executor->device->api->record(main, slot->done);
    return PT_OK;
}

static pt_status await_batch(const pt_trainer *trainer, int64_t batch, pt_step_state *outcome,
                             pt_error *err)
{
    pt_device *device = trainer->executor.device;
    PT_TRY(device->api->sync(device, slot_of(trainer, batch).done, err));
    *outcome = *slot_of(trainer, batch).outcome;
    return PT_OK;
}

/* An update in train.iterations_to_skip queues nothing, but takes its turn among those in
 * flight. */
static bool passes_over(const pt_trainer *trainer, int64_t batch)
{
    return pt_updates_have(trainer->inputs->plan->config->train.iterations_to_skip,
                           trainer->origin.progress.iteration + batch + 1);
}

pt_status pt_trainer_queue(pt_trainer *trainer, pt_error *err)
{
    assert(trainer->n_queued - trainer->n_collected < PT_STEPS_IN_FLIGHT);
    if (passes_over(trainer, trainer->n_queued)) {
        trainer->n_queued++;
        return PT_OK;
    }
    pt_rate_window *window = &slot_of(trainer, trainer->n_queued).feed->window;
    window->first_update = trainer->updates_done;
    for (int i = 0; i < PT_STEPS_IN_FLIGHT; i++)
        window->rates[i] = rates_after(trainer, trainer->updates_done + i);
    return queue_batch(trainer, &trainer->executor.stage->update, PT_TRAIN, trainer->n_queued++,
                       err);
}

bool pt_trainer_should_collect(const pt_trainer *trainer)
{
    pt_device *device = trainer->executor.device;
    int64_t in_flight = trainer->n_queued - trainer->n_collected;
    return in_flight == PT_STEPS_IN_FLIGHT ||
           (in_flight &&
            (passes_over(trainer, trainer->n_collected) ||
             device->api->reached(device, slot_of(trainer, trainer->n_collected).done)));
}

static double mean_of(pt_loss_sums loss)
{
    return loss.sum / fmax(loss.n_targets, 1);
}

static pt_update_result pass_over(pt_trainer *trainer)
{
    trainer->n_collected++;
    pt_progress progress = pt_trainer_progress(trainer);
    pt_rates rates = rates_after(trainer, trainer->updates_done);
    pt_step_state state = {.totals.router = {NAN, NAN, NAN},
                           .updates_done = trainer->updates_done,
                           .scaler = trainer->scaler,
                           .rates = rates,
                           .loss_scale = trainer->scaler.scale,
                           .grad_norm = NAN,
                           .skipped = true};
    return (pt_update_result){
        .iteration = progress.iteration,
        .consumed_samples = progress.consumed_samples,
        .loss = NAN,
        .next_lr = rates.lr,
        .is_passed_over = true,
        .state = state,
        .mfu = NAN,
        .pace = {.data_wait_s = 0, .slowest_rank = -1, .slowest_s = NAN, .fastest_s = NAN}};
}

pt_status pt_trainer_collect(pt_trainer *trainer, pt_update_result *result, pt_error *err)
{
    if (passes_over(trainer, trainer->n_collected)) {
        *result = pass_over(trainer);
        return PT_OK;
    }
    result->is_passed_over = false;
    PT_TRY(await_batch(trainer, trainer->n_collected, &result->state, err));
    pt_device *device = trainer->executor.device;
    pt_trainer_slot slot = slot_of(trainer, trainer->n_collected);
    result->seconds = device->api->seconds_between(device, slot.began, slot.done);
    const pt_plan *plan = trainer->inputs->plan;
    result->mfu =
        trainer->peak_flops > 0 ? plan->flops / result->seconds / trainer->peak_flops : NAN;
    result->pace = pt_pace_result(&slot.pace, plan->config->world_size);
    trainer->pass_s = pt_pace_seconds(&slot.pace, device, 0);
    trainer->n_collected++;
    trainer->updates_done = result->state.updates_done;
    trainer->scaler = result->state.scaler;
    pt_progress progress = pt_trainer_progress(trainer);
    result->iteration = progress.iteration;
    result->consumed_samples = progress.consumed_samples;
    result->loss = mean_of(result->state.totals.loss);
    result->next_lr = rates_after(trainer, trainer->updates_done).lr;
    return PT_OK;
}

pt_status pt_trainer_evaluate(pt_trainer *trainer, pt_split split, pt_evaluation *out,
                              pt_error *err)
{
    assert(trainer->n_queued == trainer->n_collected);
    const pt_plan *plan = trainer->inputs->plan;
    int64_t n_batches = plan->config->validation.eval_iters;
    pt_loss_sums all = {0};
    *out = (pt_evaluation){0};
    for (int64_t batch = 0, queued = 0; batch < n_batches; batch++) {
        for (; queued < n_batches && queued < batch + PT_STEPS_IN_FLIGHT; queued++)
            PT_TRY(queue_batch(trainer, &trainer->executor.stage->evaluation, split, queued, err));
        pt_step_state outcome;
        PT_TRY(await_batch(trainer, batch, &outcome, err));
        all.sum += outcome.totals.loss.sum;
        all.n_targets += outcome.totals.loss.n_targets;
        out->stopping |= outcome.totals.n_stopping > 0;
        out->has_failed |= outcome.totals.n_failed > 0;
        if (out->stopping || out->has_failed)
            n_batches = queued;
    }
    out->loss = mean_of(all);
    out->is_whole = !out->has_failed && n_batches == plan->config->validation.eval_iters;
    return PT_OK;
}
