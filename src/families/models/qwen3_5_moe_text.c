/* Qwen3.5 with experts: every layer has them, and their weights are always renormalised. */
#include <string.h>

#include "families/qwen_hybrid.h"

static void read_layers(pt_conversion *c)
{
    pt_qwen_hybrid_read(c);
    c->set(c, "model.moe_router_pre_softmax", "model_type", false);
}

static bool suits(pt_conversion *c)
{
    return pt_qwen_hybrid_suits(c) && pt_experts_exist(c) && !strchr(c->experts, '0') &&
           c->get(c, "model.moe.routing.normalised") != 0;
}

const pt_family pt_qwen3_5_moe_text_family = {
    .model_type = "qwen3_5_moe_text",
    .models = "Qwen3.5, with experts",
    .summary = "Qwen3-Next with experts in every layer, and a softmax over the chosen ones",
    .class_name = "Qwen3_5MoeForCausalLM",
    /* The class has no intermediate_size, and no layer that would use it. */
    .defaults = "{'num_hidden_layers': 40, 'num_experts': 256, 'num_experts_per_tok': 8,"
                " 'intermediate_size': 512}",
    PT_QWEN_HYBRID_MEMBERS,
    .expert_rows = pt_gated_shared_expert_rows,
    .shared_expert_rows = pt_softmax_router_rows,
    .wrapper = {.model_type = "qwen3_5_moe",
                .root = "model.language_model",
                .other_parts = pt_qwen3_5_vision_parts},
    .modules = pt_qwen3_5_modules,
    .read = read_layers,
    .write = pt_qwen_hybrid_write,
    .hook_fields = PT_QWEN_HYBRID_FIELDS,
    .suits = suits,
};
