/* What `ptrain run` would start from, as far as `ptrain validate` can see it. */
#pragma once

#include "config/findings.h"
#include "config/request.h"

/* A count_examples that prepares nothing, and counts only if pt_outset_judge() will need it. */
pt_status pt_outset_count(pt_counted_examples *out, pt_arena *arena, const pt_config *config,
                          pt_error *err);

/* Adds a finding for a start that `run` would refuse, and for each checkpoint that it would pass
 * over. Returns lines that describe the start: none unless the folders and the data can be seen. */
const char *pt_outset_judge(pt_findings *findings, pt_arena *arena, const pt_config *config,
                            const pt_config_request *request);
