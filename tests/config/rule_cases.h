/* For each rule, settings that break it and neighbouring settings that train. */
#pragma once

/* Overrides are separated by spaces, and are not quoted for a shell. */
typedef struct {
    const char *rule;
    int world_size;
    const char *refused;   /* Breaks this rule and no other. */
    const char *neighbour; /* Gets no finding at all. */
} rule_case;

extern const rule_case rule_cases[];
extern const int n_rule_cases;

/* Enters the scratch folder and writes there what the cases name. Returns the file that they
 * override: a tiny model on mock data, which trains for two updates. */
const char *rule_cases_prepare(void);

const char *const *split_overrides(const char *overrides, int *count);
