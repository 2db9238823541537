/* Qwen3-Next: gated delta nets and gated attention, with Qwen2-MoE's experts in any layers. */
#include "families/qwen_hybrid.h"

static const pt_family_module modules[] = {
    {.ours = "self_attention.in_proj",
     .theirs = {"linear_attn.in_proj_qkvz", "linear_attn.in_proj_ba"},
     .spans = {{.n_segments = 4, .by_head = true}, {.n_segments = 2, .by_head = true}}},
    PT_QWEN_HYBRID_MODULES,
    {0},
};

static void read_layers(pt_conversion *c)
{
    pt_qwen_hybrid_read(c);
    pt_experts_read_qwen(c);
}

static void write_layers(pt_conversion *c)
{
    pt_qwen_hybrid_write(c);
    pt_experts_write_qwen(c);
}

static bool suits(pt_conversion *c)
{
    return pt_qwen_hybrid_suits(c) && pt_experts_exist(c);
}

static const pt_family_provider providers[] = {
    {.names = "Qwen3NextModelProvider*",
     .implied = PT_QWEN_HYBRID_KEYS "model.moe_shared_expert_gate=true",
     .expected = PT_QWEN_HYBRID_SIZE_KEYS PT_QWEN_HYBRID_EXPERT_KEYS},
    {0},
};

const pt_family pt_qwen3_next_family = {
    .model_type = "qwen3_next",
    .models = "Qwen3-Next",
    .summary =
        "Gated delta nets, Qwen3's attention with `attention_output_gate`, and Qwen2-MoE's experts",
    .providers = providers,
    .class_name = "Qwen3NextForCausalLM",
    .defaults = "{'vocab_size': 151936, 'intermediate_size': 5632, 'num_hidden_layers': 48,"
                " 'num_experts': 512, 'num_experts_per_tok': 10, 'norm_topk_prob': true,"
                " 'decoder_sparse_step': 1}",
    PT_QWEN_HYBRID_MEMBERS,
    .expert_rows = pt_gated_shared_expert_rows,
    .shared_expert_rows = pt_softmax_router_rows,
    .groups_delta_nets = true,
    .modules = modules,
    .read = read_layers,
    .write = write_layers,
    .hook_fields = PT_QWEN_HYBRID_FIELDS " " PT_QWEN_EXPERT_FIELDS,
    .suits = suits,
};
