/* Joins the parts of the rule table. Ids that Megatron has a guard for keep its name. */
#include "config/rules/rules.h"

#include "base/count.h"

/* Those that the stages of loading report, in words of their own. These are for `ptrain rules`. */
static const pt_rule reading_rules[] = {
    {"yaml", PT_REFUSE, .message = "a file or an override cannot be read"},
    {"interpolation", PT_REFUSE, .message = "a ${…} cannot be resolved"},
    {"unknown-key", PT_REFUSE, .message = "a key is of no class"},
    {"unsupported", PT_REFUSE, .message = "an unsupported key is not neutral"},
    {"ignored", PT_WARN, .message = "keys ask for services that ptrain lacks"},
    {"bad-value", PT_REFUSE, .message = "a value is of the wrong type, or out of range"},
    {"missing-key", PT_REFUSE, .message = "a key without a default is not set"},
    {"imported-model", PT_REFUSE,
     .message = "config.json is damaged, or asks for what ptrain does not implement"},
    {"imported-code", PT_WARN, .message = "config.json names Python code, which is not run"},
    {"architecture", PT_REFUSE, .message = "a key contradicts the imported model"},
    {"layout", PT_REFUSE, .message = "a pipeline's layout cannot be read"},
    {"moe-layers", PT_REFUSE,
     .message = "model.moe_layer_freq cannot be read, or miscounts the layers"},
    {"window-layers", PT_REFUSE,
     .message = "model.window_attn_skip_freq cannot be read, or miscounts the layers"},
    {"empty-value", PT_WARN, .message = "a key has nothing after it, which unsets it"},
    {"empty-override", PT_REFUSE, .message = "an override has nothing after its ="},
    {"nccl-file", PT_REFUSE_TO_RUN, .message = "the file of NCCL's options cannot be read"},
    {"nccl-options", PT_REFUSE, .message = "one of NCCL's options is unknown or out of range"},
    {"nccl-group", PT_WARN,
     .message = "options or a priority are given to a name that is none of Megatron's groups"},
    {"overwritten", PT_WARN, .message = "another key replaced a written value"},
    {"copy-loses", PT_UPSTREAM_REWRITE,
     .message = "a key holds that Megatron overwrites from mixed_precision or comm_overlap"},
    {"param-groups", PT_REFUSE,
     .message = "a group is malformed, or is the first match of no tensor"},
    {"python-class", PT_REFUSE,
     .message = "a section names a class whose mathematics ptrain may lack"},
    {"class-defaults", PT_REFUSE_TO_RUN,
     .message = "keys that the named class may set are not written"},
    {"megatron-checkpoint", PT_REFUSE, .message = "a folder holds Megatron's own checkpoints"},
    {"ckpt-folder", PT_REFUSE,
     .message = "checkpoint.save names a file, or the folder of one update"},
    {"muon-values", PT_REFUSE, .message = "Muon's steps, coefficients or scaling are out of range"},
    {0},
};

static const pt_rule *const parts[] = {reading_rules,      pt_model_rules,      pt_latent_rules,
                                       pt_expert_rules,    pt_mesh_rules,       pt_pipeline_rules,
                                       pt_sharding_rules,  pt_optimizer_rules,  pt_precision_rules,
                                       pt_quantised_rules, pt_graph_rules,      pt_checkpoint_rules,
                                       pt_model_limits,    pt_precision_limits, pt_sharding_limits,
                                       pt_rewrite_rules,   pt_speed_rules,      pt_run_rules};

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
