/* The files of a source, which names a file, a Megatron prefix, a folder, or a glob of those. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

/* A list of files without repeats, in the byte order of their paths. A .bin stands for its .idx
 * too. */
typedef struct {
    const char **paths;
    int64_t count;
    bool has_folder;
} pt_listing;

/* A path that names nothing is listed as it is, so that opening it gives the cause. */
pt_status pt_listing_of(pt_listing *out, pt_arena *arena, const char *path, pt_error *err);

/* These recognise by name a corpus's notes, such as a README, and Megatron's cached order of
 * samples. */
bool pt_listing_is_note(const char *path);
bool pt_listing_is_cache(const char *path);

/* Replaces the path's `suffix` with `other`. Returns NULL unless it has that suffix and the result
 * exists. */
const char *pt_listing_partner(pt_arena *arena, const char *path, const char *suffix,
                               const char *other);
