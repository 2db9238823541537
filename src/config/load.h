/* From files and overrides to a resolved configuration, and all that is wrong with it. */
#pragma once

#include "base/arena.h"
#include "config/config.h"
#include "config/findings.h"
#include "config/request.h"

/* Reads, resolves and walks the rule table. Returns NULL if any finding is an error, and also,
 * with only a warning, if the model to import cannot be seen and `will_run` is false. The result
 * and the findings live in `arena`. */
const pt_config *pt_config_load(pt_arena *arena, const pt_config_request *request,
                                pt_findings *findings);

/* Adds a finding that was made after loading. Its rule and the request decide how severe it is, and
 * whether it is wanted. */
void pt_config_report(pt_arena *arena, const pt_config_request *request, pt_findings *findings,
                      pt_finding finding);

/* Whether a rule has this id, so that --ignore can name it. */
bool pt_config_has_rule(const char *id);

/* A hash of the resolved settings, which does not depend on how they were written. */
uint64_t pt_config_fingerprint(const pt_config *config);

/* Whether every path of the data exists on this machine. */
bool pt_config_sees_data(const pt_config *config);
