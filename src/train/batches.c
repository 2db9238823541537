#include "train/batches.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "checkpoint/state/position.h"
#include "checkpoint/state/resume.h"

/* The samples consumed by the end of an update, or -1 if the metrics lack it. */
static int64_t consumed_in_metrics(const char *path, int64_t update)
{
    int64_t consumed = update == 0 ? 0 : -1;
    FILE *file = path ? fopen(path, "rb") : NULL;
    char *line = NULL;
    for (size_t capacity = 0; file && consumed < 0 && getline(&line, &capacity, file) > 0;) {
        json_t *row = json_loads(line, 0, NULL), *count = json_object_get(row, "consumed_samples");
        if (count && json_integer_value(json_object_get(row, "iteration")) == update)
            consumed = json_integer_value(count);
        json_decref(row);
    }
    free(line);
    if (file)
        fclose(file);
    return consumed;
}

/* Finds the batch of an update that is older than the history, from the format-1 checkpoints before
 * and after it. The batch size changed only at a checkpoint, but that one may have been deleted. */
static pt_status find_between(pt_batch_phase *out, const pt_config *config, pt_batch_phase before,
                              pt_batch_phase after, int64_t update, pt_error *err)
{
    int64_t n_between = after.consumed_samples - before.consumed_samples;
    *out = (pt_batch_phase){.iteration = update - 1, .size = after.size};
    if (n_between % after.size == 0 &&
        n_between / after.size == after.iteration - before.iteration) {
        out->consumed_samples =
            after.consumed_samples - (after.iteration - update + 1) * after.size;
    } else {
        out->consumed_samples = consumed_in_metrics(config->logger.metrics_path, update - 1);
        out->size =
            consumed_in_metrics(config->logger.metrics_path, update) - out->consumed_samples;
    }
    if (out->consumed_samples >= before.consumed_samples && out->size > 0 &&
        out->consumed_samples + out->size <= after.consumed_samples)
        return PT_OK;
    return pt_fail(err, PT_ERR_INPUT,
                   "the batch size changed between updates %" PRId64 " and %" PRId64
                   ", and no checkpoint is left to tell where. Set logger.metrics_path to the "
                   "run's metrics.",
                   before.iteration, after.iteration + 1);
}

typedef struct {
    pt_arena *arena;
    const pt_config *config;
    const pt_dataset *dataset;
    int64_t update;
    const pt_listed *lineage; /* Newest first. */
    int n_checkpoints;
} question;

/* Opens the first whole checkpoint from `index` on, going by `step`. False if there is none. */
static bool open_whole(pt_reader *out, const question *q, int index, int step)
{
    for (; index >= 0 && index < q->n_checkpoints; index += step) {
        if (pt_reader_open_for(out, q->lineage[index].path, q->config, false, &(pt_error){{0}}) ==
            PT_OK)
            return true;
        pt_reader_close(out);
    }
    return false;
}

/* Finds an update that the newest history does not reach back to, from the checkpoints on either
 * side of it. */
static pt_status find_by_neighbours(pt_data_history *past, pt_batch_phase *batch,
                                    const char **doubt, const question *q, pt_error *err)
{
    int n_later = 0;
    while (n_later < q->n_checkpoints &&
           (q->lineage[n_later].iteration < 0 || q->lineage[n_later].iteration >= q->update))
        n_later++;
    pt_reader saved;
    pt_batch_phase before = {0};
    if (open_whole(&saved, q, n_later, 1)) {
        before = pt_position_reached(&saved);
        pt_reader_close(&saved);
    }
    if (!open_whole(&saved, q, n_later - 1, -1))
        return pt_fail(err, PT_ERR_INPUT, "the run's checkpoints can no longer be read");
    pt_status status =
        pt_position_history(past, doubt, q->arena, q->config, q->dataset, &saved, err);
    pt_reader_close(&saved);
    PT_TRY(status);
    return pt_data_history_batch(batch, past, q->update)
               ? PT_OK
               : find_between(batch, q->config, before, *past->batches, q->update, err);
}

static pt_status find_past(pt_batch *out, const question *q, const pt_reader *newest, pt_error *err)
{
    pt_data_history past = {0};
    pt_batch_phase batch;
    const char *doubt = NULL;
    if (newest->manifest.data_record)
        PT_TRY(pt_data_history_read(&past, q->arena, newest->manifest.data_record, err));
    if (!pt_data_history_batch(&batch, &past, q->update))
        PT_TRY(find_by_neighbours(&past, &batch, &doubt, q, err));
    if (doubt)
        return pt_fail(err, PT_ERR_INPUT, "the data has changed since: %s", doubt);
    *out = (pt_batch){.first = batch.consumed_samples, .count = batch.size};
    return pt_dataset_recalled(&out->dataset, q->arena, q->dataset, &past, batch, err);
}

static pt_status find_future(pt_batch *out, const question *q, const pt_reader *newest,
                             pt_error *err)
{
    pt_dataset *continued = NULL;
    *out = (pt_batch){0};
    if (newest)
        PT_TRY(pt_position_continue(&continued, &out->warning, q->arena, q->config, q->dataset,
                                    newest, false, err));
    out->dataset = continued ? continued : q->dataset;
    pt_batch_phase batch = {0};
    pt_data_history_batch(&batch, pt_dataset_history(out->dataset), q->update);
    out->first = batch.consumed_samples;
    out->count = batch.size;
    return PT_OK;
}

pt_status pt_batches_find(pt_batch *out, pt_arena *arena, const pt_config *config,
                          const pt_dataset *dataset, int64_t update, pt_error *err)
{
    question q = {.arena = arena, .config = config, .dataset = dataset, .update = update};
    PT_TRY(pt_resume_lineage(&q.lineage, &q.n_checkpoints, arena, config, err));
    pt_reader newest;
    bool has_saved = open_whole(&newest, &q, 0, 1);
    if (q.n_checkpoints > 0 && !has_saved)
        return pt_fail(err, PT_ERR_INPUT,
                       "neither \"%s\" nor an older checkpoint can be read, so the run's order of "
                       "samples is unknown",
                       q.lineage->path);
    pt_status status;
    if (has_saved && update <= newest.manifest.progress.iteration)
        status = find_past(out, &q, &newest, err);
    else if (pt_dataset_samples(dataset, PT_TRAIN) == 0)
        status = pt_fail(err, PT_ERR_INPUT, "the training split holds no sample");
    else
        status = find_future(out, &q, has_saved ? &newest : NULL, err);
    if (has_saved)
        pt_reader_close(&newest);
    if (status != PT_OK)
        pt_error_context(err, "update %" PRId64, update);
    return status;
}
