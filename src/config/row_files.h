/* Finds the files that hold fine-tuning's rows. They go by their names, since `validate` reads no
 * data. */
#pragma once

#include "base/arena.h"
#include "config/dataset_config.h"

/* Paths in the order in which their rows are read. Starts as {0}. */
typedef struct {
    const char **paths;
    int count;
    const char *twin; /* A file that seems to hold the same rows as another; or NULL. */
} pt_row_files;

/* Adds a file, or the files that match a glob. */
void pt_row_files_add(pt_row_files *files, pt_arena *arena, const char *path);

/* Adds the files of a folder that belong to the split `name`, as Bridge's training.jsonl or a hub
 * dataset's data/train-00000-of-00002.parquet do. The usual splits have several names each. */
void pt_row_files_add_split(pt_row_files *files, pt_arena *arena, const char *folder,
                            const char *name);

/* The usual name of each split. */
extern const char *const pt_row_split_names[PT_SPLIT_COUNT];

bool pt_row_files_is_folder(const char *path);

/* Whether the path is a folder of examples that ptrain-tokenize has prepared. */
bool pt_row_files_are_prepared(pt_arena *arena, const char *path);
