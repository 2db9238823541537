/* Applies the rule table to resolved settings, and decides how severe each finding is. */
#pragma once

#include "config/settings.h"

/* Adds a finding for each broken rule. A rule that reads a value in doubt is skipped. */
void pt_rules_walk(pt_settings *s);

/* Gives the findings from index `first` on their severity, and drops the warnings that the request
 * does not want. The stages of loading report without one. */
void pt_rules_grade_from(pt_settings *s, int first);

/* The message of the first rule with `checks_records` that is broken, or NULL. */
const char *pt_rules_check_record(pt_settings *s);
