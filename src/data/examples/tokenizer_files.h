/* Finds the tokenizer that turns a run's rows into tokens. */
#pragma once

#include "base/arena.h"
#include "config/config.h"

typedef struct {
    const char *name; /* Its path within a model's folder. */
    const char *path; /* Where it lies. */
} pt_named_file;

typedef struct {
    /* A folder, a file or a name on the hub. NULL if the files lie in a checkpoint, under names
     * that no library knows. */
    const char *place;
    pt_named_file *files; /* All that can change the tokens, in the order of their names. */
    int count;
} pt_tokenizer_files;

/* Takes the first that is on this machine of tokenizer.tokenizer_model, the base model's, and the
 * one that the run's checkpoints carry; or else tokenizer_model as a name on the hub. With none of
 * them the result is {0}, which serves rows that are tokenised. */
pt_tokenizer_files pt_tokenizer_files_of(pt_arena *arena, const pt_config *config);
