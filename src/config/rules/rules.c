/* Joins the parts of the rule table. A rule that mirrors a check of Megatron's has that check's
 * name. */
#include "config/rules/rules.h"

#include <string.h>

#include "base/count.h"

/* The stages of loading report these rules in words of their own. The messages here are only for
 * `ptrain rules`. */
/* clang-format off */
static const pt_rule reading_rules[] = {
    {.id = "yaml", .kind = PT_REFUSE,
     .message = "a file or an override cannot be read"},
    {.id = "interpolation", .kind = PT_REFUSE,
     .message = "a ${…} cannot be resolved"},
    {.id = "unknown-key", .kind = PT_REFUSE,
     .message = "a key is neither ptrain's nor Megatron-Bridge's"},
    {.id = "unsupported", .kind = PT_REFUSE,
     .message = "a key turns on a feature of Megatron that ptrain does not support"},
    {.id = "ignored", .kind = PT_WARN,
     .message = "keys ask for services that ptrain lacks, and that cannot change the result"},
    {.id = "bad-value", .kind = PT_REFUSE,
     .message = "a value is of the wrong type, or out of range"},
    {.id = "missing-key", .kind = PT_REFUSE,
     .message = "a key without a default is not set"},
    {.id = "imported-model", .kind = PT_REFUSE,
     .message = "config.json is damaged, or asks for what ptrain does not implement"},
    {.id = "imported-code", .kind = PT_WARN,
     .message = "config.json names Python code, which is not run"},
    {.id = "architecture", .kind = PT_REFUSE,
     .message = "a key contradicts the imported model"},
    {.id = "imported-changed", .kind = PT_WARN,
     .message = "a key changes the imported model's RoPE"},
    {.id = "layout", .kind = PT_REFUSE,
     .message = "a pipeline's layout cannot be read"},
    {.id = "moe-layers", .kind = PT_REFUSE,
     .message = "model.moe_layer_freq cannot be read, or miscounts the layers"},
    {.id = "window-layers", .kind = PT_REFUSE,
     .message = "model.window_attn_skip_freq cannot be read, or miscounts the layers"},
    {.id = "empty-value", .kind = PT_WARN,
     .message = "a key has nothing after it, which unsets it"},
    {.id = "empty-override", .kind = PT_REFUSE,
     .message = "an override has nothing after its ="},
    {.id = "nccl-file", .kind = PT_REFUSE_TO_RUN,
     .message = "the file of NCCL's options cannot be read"},
    {.id = "nccl-options", .kind = PT_REFUSE,
     .message = "one of NCCL's options is unknown or out of range"},
    {.id = "nccl-group", .kind = PT_WARN,
     .message = "options or a priority are given to a name that is none of Megatron's groups"},
    {.id = "overwritten", .kind = PT_WARN,
     .message = "another key replaced a written value"},
    {.id = "copy-loses", .kind = PT_UPSTREAM_REWRITE,
     .message = "ptrain keeps a written value that Megatron overwrites from mixed_precision or "
                "comm_overlap"},
    {.id = "param-groups", .kind = PT_REFUSE,
     .message = "one of optimizer.param_groups is malformed, or is the first match of no tensor"},
    {.id = "python-class", .kind = PT_REFUSE,
     .message = "a section's _target_ names a Python class whose mathematics ptrain may lack"},
    {.id = "class-defaults", .kind = PT_REFUSE_TO_RUN,
     .message = "keys that a section's Python class may set are not written"},
    {.id = "megatron-checkpoint", .kind = PT_REFUSE,
     .message = "checkpoint.save holds Megatron's checkpoints, or one to load is unfinished or "
                "not in the torch_dist format"},
    {.id = "ckpt-folder", .kind = PT_REFUSE,
     .message = "checkpoint.save names a file, or the folder of one update"},
    {.id = "start", .kind = PT_REFUSE,
     .message = "`run` would refuse to start from the checkpoints that `validate` sees"},
    {.id = "start-damaged", .kind = PT_WARN,
     .message = "`run` would pass over a damaged checkpoint that `validate` sees"},
    {.id = "muon-values", .kind = PT_REFUSE,
     .message = "Muon's steps, coefficients or scaling are out of range"},
    {0},
};
/* clang-format on */

static const pt_rule *const parts[] = {
    reading_rules,      pt_model_rules,     pt_block_rules,      pt_latent_rules,
    pt_recurrent_rules, pt_expert_rules,    pt_prediction_rules, pt_mesh_rules,
    pt_pipeline_rules,  pt_sharding_rules,  pt_optimizer_rules,  pt_peft_rules,
    pt_precision_rules, pt_quantised_rules, pt_graph_rules,      pt_checkpoint_rules,
    pt_model_limits,    pt_mesh_limits,     pt_precision_limits, pt_sharding_limits,
    pt_rewrite_rules,   pt_speed_rules,     pt_example_rules,    pt_run_rules};

const pt_rule *pt_rule_after(const pt_rule *rule)
{
    if (!rule)
        return parts[0];
    if (rule[1].id)
        return rule + 1;
    for (int i = 0; i + 1 < PT_LENGTH(parts); i++)
        for (const pt_rule *row = parts[i]; row->id; row++)
            if (row == rule)
                return parts[i + 1];
    return NULL;
}

const pt_rule *pt_rule_find(const char *id)
{
    for (const pt_rule *rule = pt_rule_after(NULL); rule; rule = pt_rule_after(rule))
        if (strcmp(rule->id, id) == 0)
            return rule;
    return NULL;
}
