/* Keeps prepared examples under dataset.path_to_cache, by a hash of all that they come from. */
#pragma once

#include "config/request.h"

/* Counts the examples. It prepares the rows unless the cache has them. Any
 * number of processes may call it at once, and of those that share a cache one does the work. */
pt_status pt_cache_count_examples(pt_counted_examples *out, pt_arena *arena,
                                  const pt_config *config, pt_error *err);

/* The same, but it changes nothing: rows that the cache lacks stay unknown. */
pt_status pt_cache_find_examples(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                                 pt_error *err);
