/* Reads regular files, by offset or through a mapping. Every error names the file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files' numbers are read as they lie");

/* Some processors copy three times as fast between a file and memory that are both so aligned. */
enum { PT_FILE_ALIGNMENT = 64 };
void *pt_file_buffer(pt_arena *arena, int64_t bytes);

/* True for a broken symbolic link too, so that opening it reports the cause. */
bool pt_file_exists(const char *path);

/* False too where that cannot be told, as without permission or behind a broken link. */
bool pt_file_is_empty_or_missing(const char *path);

/* Whether both paths lead to one file or folder. Either may be NULL. */
bool pt_file_is_same(const char *a, const char *b);

/* Whether the path has a scheme, as "s3://bucket/run" has. */
bool pt_file_is_url(const char *path);

/* Whether `name` ends in `suffix`, letter case included. */
bool pt_file_has_suffix(const char *name, const char *suffix);

/* `path` is borrowed. Any number of threads may read at once. */
typedef struct {
    const char *path;
    int64_t bytes;
    int descriptor;
} pt_file;

/* Refuses a folder, a device or a pipe, without waiting for its writer. */
pt_status pt_file_open(pt_file *out, const char *path, pt_error *err);

/* Opens a file again, for readers of more files than may be open at once. Refuses one that is no
 * longer `bytes` long.
 */
pt_status pt_file_reopen(pt_file *out, const char *path, int64_t bytes, pt_error *err);
void pt_file_close(pt_file *file);

/* Reads all of the range, or fails. */
pt_status pt_file_read(const pt_file *file, int64_t offset_bytes, int64_t bytes, void *data,
                       pt_error *err);

/* `path` is borrowed. Unmapping {0} does nothing. */
typedef struct {
    const char *path;
    int64_t bytes;
    const uint8_t *data;
} pt_mapping;

/* Refuses an empty file too. */
pt_status pt_file_map(pt_mapping *out, const char *path, pt_error *err);
void pt_file_unmap(pt_mapping *mapping);

/* The start of a file, by which its format is recognised. */
typedef struct {
    int64_t file_bytes;
    int count;
    uint8_t data[8192]; /* Zero beyond `count`. */
} pt_file_head;

/* Refuses a Git LFS pointer, which only stands for the file that the user means. */
pt_status pt_file_read_head(pt_file_head *out, const char *path, pt_error *err);
