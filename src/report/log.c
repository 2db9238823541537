#include "report/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "report/memory.h"

static void print_rewards(pt_pair_sums pairs)
{
    if (pairs.count > 0)
        printf(" reward accuracy: %.4f | reward margin: %.6E |", pairs.n_right / pairs.count,
               pairs.margin / pairs.count);
}

static void print_statistics(const pt_statistics *statistics)
{
    if (statistics->has_params_norm)
        printf(" params norm: %.3f |", statistics->params_norm);
    double most = 0;
    pt_load_spread spread;
    for (int64_t layer = 0; layer < statistics->n_layers; layer++)
        if (pt_statistics_spread(&spread, statistics, layer))
            most = fmax(most, spread.most);
    if (most > 0)
        printf(" max expert load: %.2f |", most);
}

static void print_memory(const pt_plan *plan, int64_t iteration)
{
    pt_memory_use use = pt_memory_use_of(plan);
    printf(" memory after iteration %" PRId64 " | fullest rank: %s | host peak: %s |\n", iteration,
           pt_text_bytes((double)use.device_bytes).text,
           pt_text_bytes((double)use.host_peak_bytes).text);
    fflush(stdout);
}

static void print_line(const pt_log_interval *interval, const pt_plan *plan,
                       const pt_update_result *result, const pt_outlook *outlook, int64_t end)
{
    const pt_config *config = plan->config;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S",
             localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    double seconds = interval->seconds / (double)interval->n_updates;
    int64_t n_losses = interval->n_updates - interval->n_nan;

    printf(" [%s] iteration %8" PRId64 "/%8" PRId64 " |", date, result->iteration, end);
    printf(" consumed samples: %12" PRId64 " |", result->consumed_samples);
    printf(" elapsed time per iteration (ms): %.1f |", 1e3 * seconds);
    if (config->logger.log_throughput)
        printf(" throughput per GPU (TFLOP/s/GPU): %.1f |",
               interval->flops / interval->seconds / 1e12);
    printf(" learning rate: %.6E |", result->next_lr);
    printf(" global batch size: %5" PRId64 " |", result->batch_size);
    printf(" lm loss: %.6E |", n_losses ? interval->loss / (double)n_losses : NAN);
    print_rewards(interval->pairs);
    pt_auxiliary_losses auxiliary = pt_auxiliary_losses_of(&config->model, &result->state.totals);
    for (int i = 0; i < auxiliary.count; i++)
        printf(" %s: %.6E |", auxiliary.names[i],
               n_losses ? interval->auxiliary[i] / (double)n_losses : NAN);
    printf(" loss scale: %.1f | grad norm: %.3f |", result->state.scaler.scale,
           result->state.grad_norm);
    if (config->optimizer.log_num_zeros_in_grad)
        printf(" num zeros: %.0f |", result->state.totals.n_zeros);
    print_statistics(&result->statistics);
    printf(" number of skipped iterations: %3" PRId64 " |", interval->n_skipped);
    printf(" number of nan iterations: %3" PRId64 " |", interval->n_nan);
    printf(" tokens per second: %.0f |", interval->n_tokens / interval->seconds);
    if (isfinite(interval->peak_seconds))
        printf(" MFU: %.1f%% |", 100 * interval->peak_seconds / interval->seconds);
    printf(" time left: %s |\n", pt_outlook_time_left(outlook).text);
    fflush(stdout);
}

void pt_log_update(pt_log_interval *interval, const pt_plan *plan, const pt_update_result *result,
                   const pt_outlook *outlook, int64_t end, bool last)
{
    if (result->is_passed_over)
        printf("update %" PRId64 " is skipped, as train.iterations_to_skip asks\n",
               result->iteration);
    interval->n_updates += !result->is_passed_over;
    interval->n_skipped += result->state.skipped;
    interval->n_nan += !result->is_passed_over && !isfinite(result->loss);
    if (isfinite(result->loss)) {
        interval->loss += result->loss;
        pt_pair_sums_add(&interval->pairs, result->pairs);
        pt_auxiliary_losses auxiliary =
            pt_auxiliary_losses_of(&plan->config->model, &result->state.totals);
        for (int i = 0; i < auxiliary.count; i++)
            interval->auxiliary[i] += auxiliary.values[i];
    }
    if (!result->is_passed_over) {
        interval->seconds += result->seconds;
        interval->flops += result->flops;
        interval->peak_seconds += result->mfu * result->seconds;
        interval->n_tokens += result->n_tokens;
    }

    int64_t every = plan->config->logger.log_interval;
    if (every && interval->n_updates && (result->iteration % every == 0 || last)) {
        print_line(interval, plan, result, outlook, end);
        *interval = (pt_log_interval){0};
    }
    if (pt_memory_is_due(plan->config, result->iteration))
        print_memory(plan, result->iteration);
}

void pt_log_evaluation(int64_t iteration, pt_split split, const pt_evaluation *result)
{
    printf(" validation loss at iteration %" PRId64 "%s | lm loss value: %.6E |", iteration,
           split == PT_TEST ? " on test set" : "", result->loss);
    if (result->pairs.count == 0)
        printf(" lm loss PPL: %.6E |", exp(result->loss));
    print_rewards(result->pairs);
    printf("\n");
    pt_arena arena = {0};
    for (int i = 0; i < result->n_sources; i++)
        printf("   loss %.6E on %s\n", pt_evaluation_source_loss(result, i),
               pt_text_visible(&arena, result->sources[i]));
    pt_arena_free(&arena);
    fflush(stdout);
}
