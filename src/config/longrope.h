/* LongRoPE's two lists of factors, which a configuration holds as numbers with spaces between. */
#pragma once

#include "config/settings.h"

#define SHORT_FACTORS_KEY "model.longrope_short_factor"
#define LONG_FACTORS_KEY "model.longrope_long_factor"
#define LONGROPE_CONTEXT_KEY "model.longrope_original_max_position_embeddings"
#define LONGROPE_AMPLITUDE_KEY "model.longrope_attention_factor"

/* Stores the first `most` factors, and returns how many there are. Returns -1 if the text holds
 * anything but positive numbers, and 0 if it is NULL. */
int64_t pt_longrope_read(const char *text, double *factors, int64_t most);

/* transformers' default for the multiplier of cosines and sines. */
double pt_longrope_amplitude(double context, double original_context);

/* Gives the keys their values. It follows importing, which may have set the lists' texts. */
void pt_longrope_resolve(pt_settings *s);
