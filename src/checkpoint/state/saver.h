/* Saves a rank's share of each checkpoint on a thread of its own, one save at a time. Rank 0's
 * thread then waits for the others' shards, and commits the checkpoint. */
#pragma once

#include <pthread.h>

#include "checkpoint/state/resume.h"
#include "checkpoint/state/snapshot.h"

typedef struct {
    pt_progress progress;
    int metrics_descriptor; /* This file is synced before the checkpoint appears; -1 for none. */
    bool is_interim;        /* Only save_interval_in_mins asks for this checkpoint. */
    bool keeps_older;       /* The weights may have diverged, so retention must wait. */
} pt_save_request;

typedef struct {
    const pt_executor *executor;
    const pt_origin *origin;
    pt_snapshot *snapshot;
    const char *record, *data_record;
    int64_t parent; /* The update of the latest checkpoint that this run descends from, or -1. */
    int64_t job;    /* A random id of this launch, the same on every rank. */
    bool reports;   /* The caller sets it, to print each checkpoint's path. */

    /* The rest describes the save in flight. Its thread owns these fields until it has ended. */
    bool is_running, is_late;
    pthread_t thread;
    atomic_bool has_written, has_ended, cancelled;
    pt_shard shard;
    pt_save_request request;
    pt_status status;
    pt_error err;
    pt_fault side_fault; /* A failure to sync the metrics or to delete an old checkpoint. */
} pt_saver;

/* Checks that every rank can write to the folder, which rank 0's process has claimed. The arena and
 * the device own what the saver holds. Collective. A saver of {0} can be closed. */
pt_status pt_saver_open(pt_saver *saver, pt_arena *arena, const pt_executor *executor,
                        const pt_origin *origin, pt_error *err);

/* Waits for the previous save, and starts another. Call it while no update is queued. Under
 * async_save it returns once the state is copied. */
pt_status pt_saver_save(pt_saver *saver, pt_save_request request, pt_error *err);

/* Waits for a save in flight. Collective, like saving. */
pt_status pt_saver_finish(pt_saver *saver, pt_error *err);

/* Returns the failure of the save in flight, if it has failed. It does not wait. */
pt_status pt_saver_check(pt_saver *saver, pt_error *err);

/* Adds `side_fault` to `fault`, once the save has ended. */
void pt_saver_collect_fault(const pt_saver *saver, pt_fault *fault);

/* Cancels a save in flight. If its thread is stuck in the file system, this ends the process. */
void pt_saver_close(pt_saver *saver);
