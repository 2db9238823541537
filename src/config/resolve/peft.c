/* Turns adapters on, and refuses a target that no linear layer answers to. */
#include <string.h>

#include "base/count.h"
#include "config/import/peft_folder.h"
#include "config/resolve/formulas.h"
#include "config/words.h"

#define TARGETS_KEY "peft.target_modules"
#define EXCLUSIONS_KEY "peft.exclude_modules"

/* A key that changes nothing, such as one of Bridge's bookkeeping, does not count. */
static bool asks_for_adapters(const pt_settings *s)
{
    for (const pt_key *row = pt_schema; row < pt_schema + pt_schema_count; row++)
        if (pt_key_within(row->name, "peft") && s->values[row - pt_schema].written)
            return true;
    return pt_settings_turned_on(s, "peft._target_");
}

void pt_settings_resolve_peft(pt_settings *s)
{
    pt_settings_import_adapters(s);
    DERIVE("peft.enabled", asks_for_adapters(s));
}

/* Bridge saves its default targets, also for a model that lacks some of those layers. */
static bool are_bridge_defaults(const char *targets)
{
    return strcmp(targets, "linear_qkv linear_proj linear_fc1 linear_fc2") == 0 ||
           strcmp(targets, "linear_q linear_k linear_v linear_proj linear_fc1_up linear_fc1_gate "
                           "linear_fc2") == 0;
}

static const char *advice_on(pt_settings *s, const char *target)
{
    static const char *const peft_names[][2] = {
        {"q_proj", "linear_q, or with latent attention linear_q_proj"},
        {"k_proj", "linear_k"},
        {"v_proj", "linear_v"},
        {"qkv_proj c_attn", "linear_qkv"},
        {"o_proj", "linear_proj"},
        {"gate_proj", "linear_fc1_gate"},
        {"up_proj", "linear_fc1_up"},
        {"gate_up_proj c_fc", "linear_fc1"},
        {"down_proj", "linear_fc2"},
        {"c_proj", "linear_proj and linear_fc2"},
        {"q_a_proj", "linear_q_down_proj"},
        {"q_b_proj", "linear_q_up_proj"},
        {"kv_a_proj_with_mqa", "linear_kv_down_proj"},
        {"kv_b_proj", "linear_kv_up_proj"},
        {"lm_head", "output_layer"},
        {"all-linear", "no target_modules at all"},
    };
    for (int i = 0; i < PT_LENGTH(peft_names); i++)
        if (pt_words_have(peft_names[i][0], target))
            return FORMAT("That is PEFT's name. Write %s.", peft_names[i][1]);
    return "Write a last name (linear_qkv or linear_q, linear_k, linear_v; linear_proj; "
           "linear_fc1 or linear_fc1_gate, linear_fc1_up; linear_fc2; linear_q_proj, "
           "linear_{q,kv}_{down,up}_proj; in_proj, out_proj; fc{1,2}_latent_proj; router; "
           "output_layer), or a whole path such as "
           "\"*.layers.0.*.linear_qkv\".";
}

static void check_each(pt_settings *s, const pt_config *config, const char *key, const char *globs)
{
    for (char *rest = globs ? FORMAT("%s", globs) : NULL; rest;) {
        pt_config alone = *config;
        alone.peft.target_modules = strsep(&rest, " ");
        alone.peft.exclude_modules = NULL;
        if (s->request->has_adapters(&alone))
            continue;
        const char *message = FORMAT("\"%s\" in %s matches no linear layer of this model",
                                     alone.peft.target_modules, key);
        if (are_bridge_defaults(globs))
            pt_settings_report(s, "peft-default-targets", key, NULL, message,
                               "Set " TARGETS_KEY "=null to adapt every projection that it has.");
        else
            pt_settings_report(s, "peft-targets", key, NULL, message,
                               advice_on(s, alone.peft.target_modules));
    }
}

void pt_settings_check_targets(pt_settings *s, const pt_config *config)
{
    if (!config->peft.enabled || !s->request->has_adapters)
        return;
    int n_findings = s->findings->count;
    check_each(s, config, TARGETS_KEY, config->peft.target_modules);
    check_each(s, config, EXCLUSIONS_KEY, config->peft.exclude_modules);
    if (config->peft.exclude_modules && s->findings->count == n_findings &&
        !s->request->has_adapters(config))
        pt_settings_report(s, "peft-targets", EXCLUSIONS_KEY " " TARGETS_KEY, NULL,
                           EXCLUSIONS_KEY " leaves no layer to adapt", "Exclude fewer layers.");
}
