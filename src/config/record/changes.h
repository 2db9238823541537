/* What the parts of pt_record_changes() share. Values are compared as their records spell them. */
#pragma once

#include "config/record/record.h"
#include "config/schema/schema.h"

typedef struct {
    pt_arena *arena;
    const pt_config *before, *now;
    json_t *record_before, *record_now;
    pt_change *changes; /* Each change starts as PT_FREE_CHANGE. */
    int count;
} pt_comparison;

bool pt_changes_differ(const pt_comparison *c, const char *name);

/* Raises the changes to `keys`, which spaces separate, to at least `kind`. Returns whether any of
 * those keys has changed. */
bool pt_changes_blame(pt_comparison *c, pt_change_kind kind, const char *keys);

/* If the value `name` has changed, blames it and the keys from which it follows. A derived one
 * joins the list only if none of those has changed. */
void pt_changes_judge(pt_comparison *c, const char *name, pt_change_kind kind, const char *keys);

void pt_changes_judge_model(pt_comparison *c);
void pt_changes_judge_schedule(pt_comparison *c);
