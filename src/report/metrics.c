#include "report/metrics.h"

#include <inttypes.h>

#include "base/text.h"
#include "report/auxiliary_losses.h"
#include "report/memory.h"
#include "report/metrics_file.h"

pt_status pt_metrics_open(pt_metrics *metrics, const pt_config *config, const pt_origin *origin,
                          pt_error *err)
{
    *metrics = (pt_metrics){.config = config,
                            .plan = origin->inputs->plan,
                            .run = origin->run.id,
                            .evaluated_at = {-1, -1, -1}};
    return config->logger.metrics_path
               ? pt_metrics_file_open(&metrics->file, metrics->evaluated_at, config, origin, err)
               : PT_OK;
}

void pt_metrics_close(pt_metrics *metrics)
{
    if (metrics->file)
        fclose(metrics->file);
}

static pt_short_text number(double value)
{
    return isfinite(value) ? pt_text_exact(value) : (pt_short_text){"null"};
}

/* Nothing may follow a line that a failure has torn. */
static bool is_writable(const pt_metrics *metrics)
{
    return metrics->file && !ferror(metrics->file);
}

static pt_status flush(pt_metrics *metrics, pt_error *err)
{
    return fflush(metrics->file) == 0 && !ferror(metrics->file)
               ? PT_OK
               : pt_metrics_file_fail(metrics->config, err);
}

static void write_rewards(const pt_metrics *metrics, const char *prefix, pt_pair_sums pairs)
{
    if (metrics->config->dpo.beta > 0)
        fprintf(metrics->file, ", \"%sreward_accuracy\": %s, \"%sreward_margin\": %s", prefix,
                number(pairs.n_right / pairs.count).text, prefix,
                number(pairs.margin / pairs.count).text);
}

static void write_grad_norms(const pt_metrics *metrics, const pt_statistics *statistics)
{
    const pt_model *model = &metrics->plan->model;
    const char *before = "";
    fputs(", \"grad_norm_by_tensor\": {", metrics->file);
    for (int i = 0; i < model->n_tensors; i++) {
        if (model->tensors[i].role != PT_TRAINED)
            continue;
        double norm = pt_statistics_grad_norm(statistics, i);
        fprintf(metrics->file, "%s\"%s\": ", before, model->tensors[i].name);
        fprintf(metrics->file, isfinite(norm) ? "%.7g" : "null", norm);
        before = ", ";
    }
    fputc('}', metrics->file);
}

static void write_loads(const pt_metrics *metrics, const pt_statistics *statistics)
{
    const char *before = "";
    fputs(", \"expert_load_by_layer\": {", metrics->file);
    for (int64_t layer = 0; layer < statistics->n_layers; layer++) {
        if (!pt_statistics_spread(&(pt_load_spread){0}, statistics, layer))
            continue;
        const float *loads = statistics->loads + layer * statistics->n_experts;
        fprintf(metrics->file, "%s\"%" PRId64 "\": [", before, layer);
        for (int64_t e = 0; e < statistics->n_experts; e++)
            fprintf(metrics->file, "%s%" PRId64, e ? ", " : "", (int64_t)loads[e]);
        fputc(']', metrics->file);
        before = ", ";
    }
    fputc('}', metrics->file);
}

static void write_on_request(const pt_metrics *metrics, const pt_update_result *result)
{
    const pt_statistics *statistics = &result->statistics;
    if (statistics->has_params_norm)
        fprintf(metrics->file, ", \"params_norm\": %s", number(statistics->params_norm).text);
    if (statistics->grad_squares)
        write_grad_norms(metrics, statistics);
    if (statistics->n_layers)
        write_loads(metrics, statistics);
    if (!pt_memory_is_due(metrics->config, result->iteration))
        return;
    pt_memory_use use = pt_memory_use_of(metrics->plan);
    fprintf(metrics->file, ", \"device_bytes\": %" PRId64 ", \"host_peak_bytes\": %" PRId64,
            use.device_bytes, use.host_peak_bytes);
}

static void write_sources(const pt_metrics *metrics, pt_split split, const pt_evaluation *result)
{
    fprintf(metrics->file, ", \"%s_by_source\": {", pt_metrics_loss_name(split));
    pt_arena arena = {0};
    for (int i = 0; i < result->n_sources; i++) {
        json_t *path = json_string(pt_text_visible(&arena, result->sources[i]));
        fputs(i ? ", " : "", metrics->file);
        json_dumpf(path, metrics->file, JSON_ENCODE_ANY);
        json_decref(path);
        fprintf(metrics->file, ": %s", number(pt_evaluation_source_loss(result, i)).text);
    }
    pt_arena_free(&arena);
    fputc('}', metrics->file);
}

pt_status pt_metrics_update(pt_metrics *metrics, const pt_update_result *result, pt_error *err)
{
    if (!is_writable(metrics))
        return PT_OK;
    fprintf(metrics->file,
            PT_METRICS_LINE_START
            "%" PRId64 ", \"loss\": %s, \"grad_norm\": %s, \"lr\": %s, "
            "\"loss_scale\": %s, \"skipped\": %s, \"consumed_samples\": %" PRId64 ", "
            "\"step_ms\": %s, \"tokens_per_sec\": %s",
            result->iteration, number(result->loss).text, number(result->state.grad_norm).text,
            number(result->state.rates.lr).text, number(result->state.loss_scale).text,
            result->state.skipped ? "true" : "false", result->consumed_samples,
            number(1e3 * result->seconds).text, number(result->n_tokens / result->seconds).text);
    const pt_pace *pace = &result->pace;
    fprintf(metrics->file, ", \"mfu\": %s, \"data_wait_ms\": %s, \"slowest_rank\": %s",
            number(result->mfu).text, number(1e3 * pace->data_wait_s).text,
            number(pace->slowest_rank < 0 ? NAN : (double)pace->slowest_rank).text);
    if (metrics->config->world_size > 1)
        fprintf(metrics->file, ", \"slowest_pass_ms\": %s, \"fastest_pass_ms\": %s",
                number(1e3 * pace->slowest_s).text, number(1e3 * pace->fastest_s).text);
    pt_auxiliary_losses auxiliary =
        pt_auxiliary_losses_of(&metrics->config->model, &result->state.totals);
    for (int i = 0; i < auxiliary.count; i++)
        fprintf(metrics->file, ", \"%s\": %s", auxiliary.names[i],
                number(auxiliary.values[i]).text);
    write_rewards(metrics, "", result->pairs);
    if (metrics->config->dataset.has_examples)
        fprintf(metrics->file, ", \"tokens\": %s", number(result->n_tokens).text);
    if (metrics->config->optimizer.log_num_zeros_in_grad)
        fprintf(metrics->file, ", \"num_zeros\": %.0f", result->state.totals.n_zeros);
    write_on_request(metrics, result);
    fprintf(metrics->file, ", " PT_METRICS_RUN "%016" PRIx64 "\"}\n", metrics->run);
    return flush(metrics, err);
}

pt_status pt_metrics_evaluation(pt_metrics *metrics, int64_t iteration, pt_split split,
                                const pt_evaluation *result, pt_error *err)
{
    if (!is_writable(metrics) || metrics->evaluated_at[split] == iteration)
        return PT_OK;
    fprintf(metrics->file, PT_METRICS_LINE_START "%" PRId64 ", \"%s\": %s", iteration,
            pt_metrics_loss_name(split), number(result->loss).text);
    write_rewards(metrics, split == PT_TEST ? "test_" : "valid_", result->pairs);
    if (result->n_sources)
        write_sources(metrics, split, result);
    fputs("}\n", metrics->file);
    return flush(metrics, err);
}
