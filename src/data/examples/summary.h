/* What a run says of its examples before it trains. */
#pragma once

#include "data/examples/prepared.h"

typedef struct {
    const char **lines;
    int count;
} pt_lines;

/* The counts of each split that the run uses, and the first example with its targets marked. The
 * lines are safe for a terminal. */
pt_lines pt_summary_of_examples(pt_arena *arena, const pt_prepared *prepared,
                                const pt_config *config);

/* What ptrain-tokenize has warned of, in one line; or NULL. */
const char *pt_summary_of_warnings(pt_arena *arena, const pt_prepared *prepared);
