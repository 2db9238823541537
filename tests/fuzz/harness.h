/* What every fuzzer shares. Each input is tried in a scratch folder, as the working directory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

/* A NUL follows the bytes. */
typedef struct {
    char *data;
    size_t bytes;
} fuzz_input;

/* Each fuzzer defines this function. The input may be changed, and the arena is freed afterwards.
 */
void fuzz(pt_arena *arena, fuzz_input input);

/* A fuzzer may also define this, to change an input in a way that suits its format. Returns the new
 * size; by default, a number is replaced. */
size_t fuzz_mutate(char *data, size_t bytes, size_t room, uint64_t random);

/* Returns a number that lies at some limit. */
const char *fuzz_edge_number(uint64_t random);

/* Cuts `input` at the first `separator`, and returns what follows that; or {0}. */
fuzz_input fuzz_split(fuzz_input *input, const char *separator);

/* This separates two parts of a binary input. scripts/fuzz writes it into seeds. */
#define FUZZ_PARTS "<part>"

/* Writes a file in the scratch folder, or removes it if the input has no data. */
void fuzz_write(const char *name, fuzz_input content);

/* Writes model.safetensors. The input is the whole file, or in two parts its header and its
 * tensors, to which the header's length is added. */
void fuzz_write_safetensors(pt_arena *arena, fuzz_input input);

/* Ends the run as a crash does. */
void fuzz_require(bool holds, const char *message);

/* Requires success, or a refusal with a message. Returns whether it was success. */
bool fuzz_accepted(pt_status status, const pt_error *err);
