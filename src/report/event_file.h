/* TensorBoard's event files: protocol buffers, each in a frame with checksums. */
#pragma once

#include <stdbool.h>

#include "base/output.h"

enum { PT_MOST_SCALARS = 20, PT_MOST_TAG_BYTES = 200 };

typedef struct {
    const char *tag; /* It has up to 40 bytes if it is also by samples. */
    double value;
    bool is_also_by_samples; /* The value is also written as "TAG vs samples". */
} pt_scalar;

/* Scalars of one update or one evaluation, which may have more than one such set. */
typedef struct {
    int64_t iteration, consumed_samples;
    int count;
    pt_scalar items[PT_MOST_SCALARS];
} pt_scalars;

/* Starts a file that holds no scalars yet. Close `out` unless its descriptor is -1. */
pt_status pt_event_file_create(pt_output *out, const char *path, pt_error *err);

pt_status pt_event_file_write(pt_output *file, const pt_scalars *scalars, pt_error *err);

typedef struct {
    int64_t bytes;  /* The bytes to keep; 0 if no scalars are kept. */
    bool has_later; /* Scalars of later updates follow those bytes. */
} pt_event_extent;

/* Measures the part of a file up to and including an update. Sets `has[i]` if that update has
 * `tags[i]`. */
pt_status pt_event_file_measure(pt_event_extent *out, const char *path, int64_t iteration,
                                int n_tags, const char *const *tags, bool *has, pt_error *err);
