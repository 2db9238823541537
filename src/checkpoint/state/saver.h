/* Saves a rank's share of each checkpoint on a thread of its own, one save at a time. Rank 0's
 * thread then waits for the others' shards, and publishes the whole. */
#pragma once

#include <pthread.h>

#include "checkpoint/state/resume.h"
#include "checkpoint/state/snapshot.h"

typedef struct {
    pt_progress progress;
    int metrics_descriptor; /* Unless it is -1, that file is durable before the checkpoint appears.
                             */
    bool is_interim;        /* Only the clock asks for it. */
    bool keeps_older;       /* Its weights are in doubt, so retention must wait. */
} pt_save_request;

typedef struct {
    const pt_executor *executor;
    const pt_origin *origin;
    pt_snapshot *snapshot;
    const char *record, *data_record;
    int64_t parent; /* The update of the latest checkpoint that this run descends from, or -1. */
    int64_t job;    /* Drawn at random, and the same on every rank. */
    bool reports;   /* The caller sets it, to have each checkpoint named. */

    /* The save in flight. The thread has the rest to itself until it has ended. */
    bool is_running, is_late;
    pthread_t thread;
    atomic_bool has_written, has_ended, cancelled;
    pt_shard shard;
    pt_save_request request;
    pt_status status;
    pt_error err;
    pt_fault side_fault; /* Of the metrics or of retention, which cost no checkpoint. */
} pt_saver;

/* Tries the folder, which rank 0's process has claimed. The arena and the device own what it holds.
 * Collective. A saver of {0} can be closed. */
pt_status pt_saver_open(pt_saver *saver, pt_arena *arena, const pt_executor *executor,
                        const pt_origin *origin, pt_error *err);

/* Between lists, after the save before. Under async_save it returns once the state is copied. */
pt_status pt_saver_save(pt_saver *saver, pt_save_request request, pt_error *err);

/* Waits for a save in flight. Collective, like saving. */
pt_status pt_saver_finish(pt_saver *saver, pt_error *err);

/* Without waiting: the failure of a save in flight, if it has failed. */
pt_status pt_saver_check(pt_saver *saver, pt_error *err);

/* Hands on what has failed beside a save, once that save has ended. */
void pt_saver_collect_fault(const pt_saver *saver, pt_fault *fault);

/* Gives up a save in flight. If the file system holds on to its thread, this ends the process. */
void pt_saver_close(pt_saver *saver);
