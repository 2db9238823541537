/* Runs ptrain-tokenize, which turns rows into prepared examples. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "base/error.h"

/* Has the tool carry out `request` into `folder`, which appears whole or not at all. Unless a
 * terminal can show them as they come, its messages go to the empty file `log`. */
pt_status pt_tool_run(pt_arena *arena, const json_t *request, const char *folder, int log,
                      pt_error *err);

/* Fails with what a run of the tool has left in `log`, if anything. */
pt_status pt_tool_recall_failure(int log, pt_error *err);
