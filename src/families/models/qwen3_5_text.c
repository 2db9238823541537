/* Qwen3.5: Qwen3-Next with a dense MLP. For text, its multimodal RoPE is the plain one. */
#include "families/qwen_hybrid.h"

static bool suits(pt_conversion *c)
{
    return pt_qwen_hybrid_suits(c) && !pt_experts_exist(c);
}

const pt_family pt_qwen3_5_text_family = {
    .model_type = "qwen3_5_text",
    .models = "Qwen3.5, dense",
    .summary = "Qwen3-Next without experts",
    .class_name = "Qwen3_5ForCausalLM",
    .defaults = "{'hidden_size': 4096, 'intermediate_size': 12288, 'num_hidden_layers': 32,"
                " 'num_key_value_heads': 4}",
    PT_QWEN_HYBRID_MEMBERS,
    .wrapper = {.model_type = "qwen3_5",
                .root = "model.language_model",
                .other_parts = pt_qwen3_5_vision_parts},
    .modules = pt_qwen3_5_modules,
    .read = pt_qwen_hybrid_read,
    .write = pt_qwen_hybrid_write,
    .hook_fields = PT_QWEN_HYBRID_FIELDS,
    .suits = suits,
};
