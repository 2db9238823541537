/* A quick job that saves, and what its folder and its metrics hold. */
#pragma once

#include "cli/ptrain.h"

#define QUICK_ARGUMENTS                                                                            \
    " run " TINY_FILE TINY_DATA DISTOPT "logger.metrics_path=metrics.jsonl --device cpu "          \
    "--threads 1 model.num_layers=1 train.global_batch_size=2 "
#define QUICK PTRAIN QUICK_ARGUMENTS
#define SAVES " checkpoint.save=saved checkpoint.save_interval=1 "
#define ON_TWO " --ranks 2 "

/* ptrain with faulty_files.c around it. */
#define FAULTY BUILD_ROOT "/tests/cli/ptrain-faulty" QUICK_ARGUMENTS

/* Shell that waits, for up to a minute. */
#define UNTIL(condition)                                                                           \
    " n=0; until " condition "; do [ $((n += 1)) -lt 6000 ] || exit 99; sleep 0.01; done; "

#define STOP(update) " train.exit_interval=" #update " "

/* The line must end with status 1, and name the cause. */
void expect_refusal(const char *line, const char *cause);

/* The names in a folder, sorted and between spaces, without the lock. */
const char *names_in(const char *folder);

/* The update that the run says it resumed after, or 0. */
int resumed_after(outcome run);

/* metrics.jsonl without the timings. */
const char *curve(void);

/* Expects two checkpoints to have the same files, but for their manifests. */
void expect_same_shards(const char *got, const char *want);
