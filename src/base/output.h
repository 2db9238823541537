/* Writes files and folders so that they survive a crash. Every error is PT_ERR_RUN, and names the
 * path. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* `path` is borrowed. */
typedef struct {
    const char *path;
    int descriptor;
    int64_t bytes, bytes_on_their_way;
} pt_output;

/* Replaces a file of that name. After PT_OK, end with pt_output_close(). */
pt_status pt_output_create(pt_output *out, const char *path, pt_error *err);
pt_status pt_output_write(pt_output *output, const void *data, int64_t bytes, pt_error *err);

/* Sets where the next write goes, for a file that is not written in order. */
pt_status pt_output_seek(pt_output *output, int64_t offset_bytes, pt_error *err);

/* If `status` is PT_OK, first waits until the file is on the disk. Returns the first failure. */
pt_status pt_output_close(pt_output *output, pt_status status, pt_error *err);

/* Creates, writes and closes a file. */
pt_status pt_output_file(const char *path, const void *data, int64_t bytes, pt_error *err);

/* Copies a file, which must not be empty. */
pt_status pt_output_copy(const char *from, const char *to, pt_error *err);

/* Refuses, with PT_ERR_INPUT, a file that `setting` would replace unless it begins as those of its
 * `kind` do, with `start`. */
pt_status pt_output_check_kind(const char *setting, const char *path, const char *kind,
                               const char *start, pt_error *err);

/* Makes a folder and its parents. One that exists is fine. */
pt_status pt_output_make_folder(const char *path, pt_error *err);

/* Waits until the names in a folder are on the disk. */
pt_status pt_output_sync_folder(const char *path, pt_error *err);

pt_status pt_output_rename(const char *from, const char *to, pt_error *err);

/* A file, or a folder with all that it holds. Follows no link. One that is missing is fine, and
 * one that is in use may stay. */
pt_status pt_output_remove(const char *path, pt_error *err);
