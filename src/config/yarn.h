/* YaRN's keys, of which plain and latent attention each have a set, and its one formula here. */
#pragma once

#include <math.h>
#include <stdbool.h>

#define YARN_ROUNDING_KEY "model.yarn_correction_range_round_to_int"

typedef struct {
    const char *factor, *original_context, *beta_fast, *beta_slow, *mscale, *mscale_all_dim;
} pt_yarn_keys;

const pt_yarn_keys *pt_yarn_keys_of(bool latent);

static inline double pt_yarn_magnitude(double factor, double mscale)
{
    return factor > 1 ? 1 + 0.1 * mscale * log(factor) : 1;
}
