/* Reads a folder of examples that ptrain-tokenize has prepared. docs/formats.md describes it. */
#pragma once

#include <jansson.h>

#include "base/file.h"
#include "data/examples/examples.h"

enum { PT_PREPARED_VERSION = 1, PT_PREPARED_FILE_COUNT = 5 };

typedef struct {
    pt_examples examples;
    json_t *record; /* Its examples.json. Only what `examples` rests on has been checked. */
    pt_mapping files[PT_PREPARED_FILE_COUNT];
} pt_prepared;

/* Maps the arrays and checks all of them against each other and against `config`, so that reading
 * an example cannot fail. Paths live in `arena`. A failure leaves nothing open. */
pt_status pt_prepared_open(pt_prepared *out, pt_arena *arena, const char *folder,
                           const pt_config *config, pt_error *err);

/* Closing {0} does nothing. */
void pt_prepared_close(pt_prepared *prepared);
