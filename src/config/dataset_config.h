/* The dataset section of the resolved configuration. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { PT_TRAIN, PT_VALID, PT_TEST, PT_SPLIT_COUNT } pt_split;

/* Bridge's samplers. */
typedef enum { PT_SINGLE_LOADER, PT_CYCLIC_LOADER, PT_BATCH_LOADER } pt_loader;

typedef struct {
    /* config/blend.h reads these two. At most one is set, and neither with `mock`. */
    const char *data_path, *blend_per_split;
    bool mock, shuffle, byte_tokens, eod_mask_loss, reset_position_ids, reset_attention_mask;
    int64_t seq_length; /* Tokens in a training sample. */
    int64_t random_seed;
    int64_t eod_id;               /* The end-of-document token, or -1. */
    double split[PT_SPLIT_COUNT]; /* Weights that sum to 1. */
    bool allow_data_change, allow_other_tokenizer, allow_eod_mismatch;
    bool has_pad_id; /* The user wrote pad_id. Otherwise the tokenizer supplies it. */
    int64_t pad_id;  /* -1 if there is no padding token. */

    /* Fine-tuning. */
    bool has_examples; /* The run trains on examples, and not on a stream of tokens. */
    const char *dataset_root;
    const char *path_to_cache; /* NULL for the user's cache folder. */
    int64_t mock_examples;     /* 0 for real data. */
    bool do_validation, do_test, drop_last;
    const char *row_request; /* What ptrain-tokenize is asked, as JSON; NULL if it is not needed. */
    const char *prepared;    /* The folder of prepared examples, once they are counted; or NULL. */
} pt_dataset_config;
