/* DeepSeek-V2: V3's attention, and a softmax over all experts, whose groups count by their best. */
#include <math.h>
#include <string.h>

#include "base/count.h"
#include "families/deepseek.h"
#include "families/fields.h"

#define UNGROUPED "greedy"
#define GROUPED "group_limited_greedy"

enum { GROUP_BEST = 1 };

static const pt_family_row rows[] = {
    PT_LATENT_ROWS,
    {.key = "model.rotary_interleaved", .value = "true"},
    {.field = "mlp_bias"},
    {0},
};

static const pt_family_row expert_rows[] = {
    /* DeepSeek's own code reads these two fields, and transformers assumes them. */
    {.field = "scoring_func", .value = "softmax"},
    {.field = "norm_topk_prob"},
    {.field = "n_routed_experts", .alias = "num_experts", .key = "model.num_moe_experts"},
    {.key = "model.moe_router_score_function", .value = "softmax"},
    {.key = "model.moe_router_pre_softmax", .value = "true"},
    {.key = "model.moe_router_enable_expert_bias", .value = "false"},
    {.key = "imported.normalised"},
    {0},
};

static void prepare_groups(pt_conversion *c)
{
    const json_t *method = pt_field_of(c->root, "topk_method");
    const char *name = pt_field_text(c->arena, method);
    if (strcmp(name, UNGROUPED) == 0) {
        json_object_del(c->root, "n_group");
        json_object_del(c->root, "topk_group");
    } else if (strcmp(name, GROUPED) != 0) {
        pt_field_refuse(c, "topk_method", method);
    }
}

static void read_rest(pt_conversion *c)
{
    pt_latent_read_heads(c);
    pt_experts_read_deepseek(c, GROUP_BEST);
}

static void write_rest(pt_conversion *c)
{
    pt_decoder_require_dividing_heads(c);
    /* The class views the rotated channels as complex numbers, which have to be aligned. */
    static const char *const even_keys[] = {"model.qk_head_dim", "model.kv_lora_rank"};
    for (int i = 0; i < PT_LENGTH(even_keys); i++)
        if (fmod(c->get(c, even_keys[i]), 2) != 0)
            c->blame(c, even_keys[i], ", which is odd");
    pt_latent_write_heads(c);
    pt_experts_write_deepseek(c, GROUP_BEST);
    pt_field_set(c, "topk_method",
                 json_string(pt_experts_are_group_limited(c) ? GROUPED : UNGROUPED));
}

static bool suits(pt_conversion *c)
{
    return c->get(c, "model.latent.kv_lora_rank") > 0 && pt_experts_exist(c) &&
           c->is(c, "model.moe_router_score_function", "softmax");
}

#define PROVIDER_KEYS                                                                              \
    PT_DEEPSEEK_KEYS "model.moe_router_topk=6 model.moe_aux_loss_coeff=1e-3 model.mscale=0.707 "   \
                     "model.mscale_all_dim=0.707"

static const pt_family_provider providers[] = {
    {.names = "DeepSeekV2Lite*Provider",
     .implied = PROVIDER_KEYS,
     .expected = PT_EXPERT_SIZE_KEYS "model.q_lora_rank"},
    {.names = "DeepSeekV2*Provider",
     .implied = PROVIDER_KEYS " model.moe_router_topk_scaling_factor=16",
     .expected = PT_EXPERT_SIZE_KEYS "model.q_lora_rank model.moe_router_num_groups "
                                     "model.moe_router_group_topk"},
    {0},
};

const pt_family pt_deepseek_v2_family = {
    .model_type = "deepseek_v2",
    .models = "DeepSeek-V2",
    .summary = "DeepSeek-V3's attention, with a softmax over all experts",
    .providers = providers,
    .class_name = "DeepseekV2ForCausalLM",
    /* transformers has no num_experts_per_tok or aux_loss_alpha, so those are the releases'. */
    .defaults = "{'vocab_size': 102400, 'intermediate_size': 11008, 'eos_token_id': 2,"
                " 'max_position_embeddings': 2048, 'q_lora_rank': 1536, 'kv_lora_rank': 512,"
                " 'qk_nope_head_dim': 128, 'qk_rope_head_dim': 64, 'v_head_dim': 128,"
                " 'first_k_dense_replace': 0, 'n_routed_experts': 64, 'n_shared_experts': 2,"
                " 'moe_intermediate_size': 1407, 'routed_scaling_factor': 1,"
                " 'topk_method': 'greedy', 'num_experts_per_tok': 6, 'aux_loss_alpha': 1e-3}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .shared_expert_rows = pt_sigmoid_router_rows,
    .has_rope = true,
    .names = &pt_decoder_names,
    .modules = pt_latent_modules,
    .stores_empty_shared_experts = true,
    .prepare = prepare_groups,
    .read = read_rest,
    .write = write_rest,
    .hook_fields = PT_DEEPSEEK_EXPERT_FIELDS " topk_method",
    .suits = suits,
};
