/* Drives the executable on the tiny configuration. */
#pragma once

#include <jansson.h>

#include "support/files.h"
#include "support/process.h"
#include "support/settings.h"

#define RUN PTRAIN " run " TINY_FILE TINY_DATA " logger.metrics_path=metrics.jsonl --device cpu "
#define VALIDATE PTRAIN " validate " TINY_FILE TINY_DATA
#define PLAN PTRAIN " plan " TINY_FILE TINY_DATA

/* Open MPI does not free what it allocates. Follow it with the number of ranks. */
#define MPI "ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 " MPIRUN

/* Fails the test unless the line of shell ends with `status`. */
outcome expect_exit(int status, const char *line);

typedef struct {
    double *values; /* null reads as NaN, and a boolean as 0 or 1. */
    int count;
} column;

/* A field of metrics.jsonl, from the lines that have it. */
column metric(const char *field);

/* A number in a JSON text, by a dotted path. */
double json_field(const char *text, const char *path);
