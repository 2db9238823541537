/* TensorBoard's event files: protocol buffers, each in a frame with checksums. */
#pragma once

#include <stdbool.h>

#include "base/output.h"

enum { PT_MOST_SCALARS = 16 };

typedef struct {
    const char *tag; /* Of up to 40 bytes. */
    double value;
    bool is_also_by_samples; /* As "TAG vs samples". */
} pt_scalar;

/* What is measured together. */
typedef struct {
    int64_t iteration, consumed_samples;
    int count;
    pt_scalar items[PT_MOST_SCALARS];
} pt_scalars;

/* Starts a file that holds no scalars yet. Close `out` unless its descriptor is -1. */
pt_status pt_event_file_create(pt_output *out, const char *path, pt_error *err);

pt_status pt_event_file_write(pt_output *file, const pt_scalars *scalars, pt_error *err);

typedef struct {
    int64_t bytes;  /* Through the last whole scalars that are kept; 0 if there are none. */
    bool has_later; /* Whole scalars follow them. */
} pt_event_extent;

/* How far a file goes through an update. Sets `has[i]` if that update has `tags[i]`. */
pt_status pt_event_file_measure(pt_event_extent *out, const char *path, int64_t iteration,
                                int n_tags, const char *const *tags, bool *has, pt_error *err);
