/* For every honoured key, a setting in which it matters, and where that shows. */
#pragma once

typedef enum {
    IN_NUMBERS,     /* The metrics of a run: losses, norms, rates, scales, evaluations. */
    IN_OUTPUT,      /* The words that a run prints or fails with. */
    IN_FILES,       /* The names that it leaves, and the sizes of shards. */
    IN_LAUNCHES,    /* The number of ops that it queues. */
    IN_PLAN,        /* Groups, chunks, planned bytes, action lists and graphs. */
    IN_FINDINGS,    /* The rules that are broken, for a key that is only checked. */
    IN_SIGNALS,     /* Which of them the process catches. */
    IN_NCCL,        /* The options and the algorithms that NCCL is given. */
    IN_TENSORBOARD, /* The size of the event file, which grows with each point. */
    IN_FORECAST,    /* The memory that `ptrain plan` expects a GPU to need. */
    IN_REQUEST,     /* What ptrain-tokenize is asked to make of the rows. */
    IN_COMMAND, /* The exit status and warnings of `ptrain run`, and whether its MFU is above 1. */
} effect;

/* Each word of `flips` is tried alone, over `base`. A run works in an empty folder beside `saved`,
 * which holds updates 1 to 3 of FLIP_BASE. */
typedef struct {
    effect shows;
    int ranks;
    const char *base, *flips;
} flip_case;

#define FLIP_BASE "train.global_batch_size=2 logger.log_interval=0 "

extern const flip_case flip_cases[];
extern const int n_flip_cases;
