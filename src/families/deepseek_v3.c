/* DeepSeek-V3: latent attention, then dense layers followed by experts with sigmoid scores. */
#include <math.h>
#include <string.h>

#include "families/decoder.h"
#include "families/fields.h"

static const pt_family_row rows[] = {
    {.key = "model.multi_latent_attention", .value = "true"},
    {.key = "model.qk_layernorm", .value = "true"},
    {.key = "model.num_query_groups"},
    {.key = "model.kv_channels"},
    {.field = "q_lora_rank", .key = "model.q_lora_rank", .reading = PT_READ_NULL_AS_0},
    {.field = "kv_lora_rank", .key = "model.kv_lora_rank"},
    {.field = "qk_nope_head_dim", .key = "model.qk_head_dim"},
    {.field = "qk_rope_head_dim", .key = "model.qk_pos_emb_head_dim"},
    {.field = "v_head_dim", .key = "model.v_head_dim"},
    {.field = "rope_interleave", .key = "model.rotary_interleaved", .reading = PT_READ_AS_TRUTH},
    /* transformers does not pass rms_norm_eps on to the latents' norms. */
    {.key = "imported.latent_epsilon", .value = "1e-6"},
    {.field = "attention_bias"},
    {.field = "num_mtp_layers",
     .alias = "num_nextn_predict_layers",
     .key = "model.n_unused_layers",
     .reading = PT_READ_AS_DEFAULT,
     .is_import_only = true},
    {0},
};

static const pt_family_row expert_rows[] = {
    /* DeepSeek's own code reads these three fields, and transformers assumes them. */
    {.field = "scoring_func", .value = "sigmoid"},
    {.field = "topk_method", .value = "noaux_tc"},
    {.field = "moe_layer_freq", .value = "1", .is_import_only = true},

    {.field = "num_experts_per_tok", .key = "model.moe_router_topk"},
    {.field = "n_routed_experts", .alias = "num_local_experts", .key = "model.num_moe_experts"},
    {.field = "moe_intermediate_size",
     .key = "model.moe_ffn_hidden_size",
     .resolved_key = "model.moe.ffn_hidden_size"},
    {.key = "model.moe_router_score_function", .value = "sigmoid"},
    {.key = "model.moe_router_enable_expert_bias", .value = "true"},
    {.field = "norm_topk_prob",
     .key = "imported.normalised",
     .resolved_key = "model.moe.routing.normalised",
     .reading = PT_READ_AS_TRUTH},
    {.field = "routed_scaling_factor",
     .key = "model.moe_router_topk_scaling_factor",
     .resolved_key = "model.moe.routing.scale"},
    {.field = "n_group", .key = "model.moe_router_num_groups", .reading = PT_READ_NULL_AS_0},
    {.field = "topk_group", .key = "model.moe_router_group_topk", .reading = PT_READ_NULL_AS_0},
    {.field = "aux_loss_alpha",
     .key = "model.moe_aux_loss_coeff",
     .reading = PT_READ_AS_DEFAULT,
     .is_import_only = true},
    {.key = "model.moe_router_load_balancing_type",
     .value = "seq_aux_loss",
     .reading = PT_READ_AS_DEFAULT},
    {0},
};

static const pt_family_module modules[] = {
    {.ours = "self_attention.linear_q_proj", .theirs = {"self_attn.q_proj"}},
    {.ours = "self_attention.linear_q_down_proj", .theirs = {"self_attn.q_a_proj"}},
    {.ours = "self_attention.q_layernorm",
     .theirs = {"self_attn.q_a_layernorm"},
     .weight = PT_VECTOR},
    {.ours = "self_attention.linear_q_up_proj", .theirs = {"self_attn.q_b_proj"}},
    {.ours = "self_attention.linear_kv_down_proj", .theirs = {"self_attn.kv_a_proj_with_mqa"}},
    {.ours = "self_attention.kv_layernorm",
     .theirs = {"self_attn.kv_a_layernorm"},
     .weight = PT_VECTOR},
    {.ours = "self_attention.linear_kv_up_proj", .theirs = {"self_attn.kv_b_proj"}},
    {0},
};

static void check_heads(pt_conversion *c)
{
    const json_t *groups = pt_field_of(c->root, "num_key_value_heads");
    if (groups && !json_equal(groups, pt_field_of(c->root, "num_attention_heads")))
        c->refuse(c,
                  pt_arena_printf(
                      c->arena,
                      "num_key_value_heads is %s, but latent attention has a key for each head",
                      pt_field_text(c->arena, groups)),
                  "Set it to num_attention_heads in config.json.");
}

static void check_groups(pt_conversion *c)
{
    double top_k = c->get(c, "model.moe_router_topk");
    double top_groups = c->get(c, "model.moe_router_group_topk");
    bool limits = top_groups > 0 && top_groups < c->get(c, "model.moe_router_num_groups");
    if (limits && !isnan(top_k) && floor(top_k / top_groups) != 2)
        c->refuse(c,
                  pt_arena_printf(c->arena,
                                  "transformers scores a group by its best 2 experts, and Megatron "
                                  "by its best num_experts_per_tok / topk_group = %.0f / %.0f, so "
                                  "they would route differently",
                                  top_k, top_groups),
                  "Start from a model where that quotient rounds down to 2, or where topk_group "
                  "equals n_group.");
}

static double read_count(pt_conversion *c, const char *name)
{
    return pt_field_whole(c, name, pt_field_of(c->root, name), 0);
}

static void read_rest(pt_conversion *c)
{
    check_heads(c);
    check_groups(c);
    c->set(c, "model.moe_shared_expert_intermediate_size",
           "n_shared_experts × moe_intermediate_size",
           read_count(c, "n_shared_experts") * c->get(c, "model.moe_ffn_hidden_size"));
    memset(c->experts, '0', (size_t)fmin(read_count(c, "first_k_dense_replace"), c->n_layers));
}

/* transformers ranks groups by their best two experts, even where all groups are eligible. */
static void write_groups(pt_conversion *c)
{
    double best = c->get(c, "model.moe.routing.group_best");
    if (c->get(c, "model.moe.routing.top_groups") >= c->get(c, "model.moe.routing.n_groups")) {
        pt_field_set_whole(c, "n_group", 1);
        pt_field_set_whole(c, "topk_group", 1);
    } else if (best != 2) {
        c->blame(c, "model.moe_router_group_topk",
                 pt_arena_printf(c->arena,
                                 " and model.moe_router_topk is %.0f, so a group is scored by its "
                                 "best %.0f, and in transformers by its best 2",
                                 c->get(c, "model.moe_router_topk"), best));
    }
}

static void write_rest(pt_conversion *c)
{
    pt_field_set_whole(c, "num_key_value_heads", c->get(c, "model.num_query_groups"));
    pt_field_set_whole(c, "num_nextn_predict_layers", 0);
    pt_field_set_whole(c, "first_k_dense_replace", (double)strspn(c->experts, "0"));
    if (!strchr(c->experts, '1'))
        return;
    if (c->get(c, "model.moe.n_experts") == 1)
        c->blame(c, "model.num_moe_experts", "");
    write_groups(c);
    pt_field_set_whole(c, "n_shared_experts",
                       c->get(c, "model.moe.shared_hidden_size") /
                           c->get(c, "model.moe.ffn_hidden_size"));
}

static bool suits(pt_conversion *c)
{
    return c->get(c, "model.latent.kv_lora_rank") > 0;
}

const pt_family pt_deepseek_v3_family = {
    .model_type = "deepseek_v3",
    .class_name = "DeepseekV3ForCausalLM",
    /* transformers has no balancing loss for it, so aux_loss_alpha is the paper's. */
    .defaults = "{'vocab_size': 129280, 'hidden_size': 7168, 'intermediate_size': 18432,"
                " 'num_hidden_layers': 61, 'num_attention_heads': 128, 'eos_token_id': 1,"
                " 'max_position_embeddings': 4096, 'q_lora_rank': 1536, 'kv_lora_rank': 512,"
                " 'qk_nope_head_dim': 128, 'qk_rope_head_dim': 64, 'v_head_dim': 128,"
                " 'rope_interleave': true, 'first_k_dense_replace': 3, 'n_routed_experts': 256,"
                " 'n_shared_experts': 1, 'moe_intermediate_size': 2048, 'n_group': 8,"
                " 'topk_group': 4, 'num_experts_per_tok': 8, 'routed_scaling_factor': 2.5,"
                " 'norm_topk_prob': true, 'aux_loss_alpha': 1e-4}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .has_rope = true,
    .names = &pt_decoder_names,
    .modules = modules,
    .stores_empty_shared_experts = true,
    .read = read_rest,
    .write = write_rest,
    .hook_fields = "first_k_dense_replace n_shared_experts",
    .suits = suits,
};
