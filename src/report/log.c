#include "report/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

static void print_rewards(pt_pair_sums pairs)
{
    if (pairs.count > 0)
        printf(" reward accuracy: %.4f | reward margin: %.6E |", pairs.n_right / pairs.count,
               pairs.margin / pairs.count);
}

static void print_line(const pt_log_interval *interval, const pt_plan *plan,
                       const pt_update_result *result)
{
    const pt_config *config = plan->config;
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S",
             localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    double seconds = interval->seconds / (double)interval->n_updates;
    int64_t n_losses = interval->n_updates - interval->n_nan;

    printf(" [%s] iteration %8" PRId64 "/%8" PRId64 " |", date, result->iteration,
           config->train.train_iters);
    printf(" consumed samples: %12" PRId64 " |", result->consumed_samples);
    printf(" elapsed time per iteration (ms): %.1f |", 1e3 * seconds);
    if (config->logger.log_throughput)
        printf(" throughput per GPU (TFLOP/s/GPU): %.1f |",
               interval->flops / interval->seconds / 1e12);
    if (config->dataset.has_examples)
        printf(" tokens per second: %.0f |", interval->n_tokens / interval->seconds);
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
    printf(" number of skipped iterations: %3" PRId64 " |", interval->n_skipped);
    printf(" number of nan iterations: %3" PRId64 " |\n", interval->n_nan);
    fflush(stdout);
}

void pt_log_update(pt_log_interval *interval, const pt_plan *plan, const pt_update_result *result,
                   bool last)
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
        interval->n_tokens += result->n_tokens;
    }

    int64_t every = plan->config->logger.log_interval;
    if (every && interval->n_updates && (result->iteration % every == 0 || last)) {
        print_line(interval, plan, result);
        *interval = (pt_log_interval){0};
    }
}

void pt_log_evaluation(int64_t iteration, pt_split split, const pt_evaluation *result)
{
    printf(" validation loss at iteration %" PRId64 "%s | lm loss value: %.6E |", iteration,
           split == PT_TEST ? " on test set" : "", result->loss);
    if (result->pairs.count == 0)
        printf(" lm loss PPL: %.6E |", exp(result->loss));
    print_rewards(result->pairs);
    printf("\n");
    fflush(stdout);
}
