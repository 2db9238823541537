/* A whole run in this process, as `ptrain run` makes it, and all that it leaves. */
#pragma once

#include "config/load.h"
#include "train/harness.h"

typedef struct {
    pt_status status;
    const char *output;  /* Both streams, and the error. */
    const char *metrics; /* The file `metrics`, without the timings. */
    int64_t n_launches;  /* It counts rank 0's ops. */
} whole_run;

/* Returns a request for tests/tiny.yaml, overridden by the words of `settings`. */
pt_config_request tiny_request(int ranks, const char *settings);

/* Makes a folder in the test's own, and works in it. */
void enter_folder(const char *name);

whole_run run_whole(const pt_config *config);
