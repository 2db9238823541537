/* Which layers each chunk of the pipeline holds. */
#pragma once

#include "config/settings.h"

#define LAYOUT_KEY "model.pipeline_model_parallel_layout"
#define PATTERN_KEY "model.hybrid_layer_pattern"
#define FIRST_KEY "model.num_layers_in_first_pipeline_stage"
#define LAST_KEY "model.num_layers_in_last_pipeline_stage"
#define EMBEDDING_KEY "model.account_for_embedding_in_pipeline_split"
#define LOSS_KEY "model.account_for_loss_in_pipeline_split"

/* Reads the chunks that a layout or a pattern spells out, and takes each | out of the pattern. */
void pt_pipeline_read(pt_settings *s);

/* How many of the four ways to split the layers are in use. */
int pt_pipeline_count_ways(pt_settings *s);

/* The layers of each chunk, for settings that the rules have passed. */
const int64_t *pt_pipeline_split(pt_settings *s);

typedef struct {
    int64_t *layers; /* How many each chunk holds. */
    int n_chunks;
    int64_t n_depths;  /* The layers of multi-token prediction. */
    const char *fault; /* Completes the sentence "the layout ..."; NULL if it is sound. */
} pt_chunks;

/* Parses either of Megatron's forms: a text such as Et*3|(tt|)*2,L or a list of lists of names. */
pt_chunks pt_pipeline_parse_layout(pt_arena *arena, const pt_node *layout);
