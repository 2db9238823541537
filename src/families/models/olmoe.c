/* OLMoE: experts in every layer, and norms over the whole projections of queries and keys. */
#include "families/decoder.h"
#include "families/experts.h"

static const pt_family_row rows[] = {
    {.key = "model.qk_layernorm", .value = "true"},
    {.key = "model.qk_layernorm_whole_projection", .value = "true"},
    {.field = "clip_qkv", .key = "model.clip_qkv", .reading = PT_READ_NULL_AS_NONE},
    PT_ATTENTION_BIAS_ROWS,
    /* Only transformers' flash attention would obey it. */
    {.field = "sliding_window"},
    {0},
};

static const pt_family_row expert_rows[] = {
    {.field = "num_experts", .alias = "num_local_experts", .key = "model.num_moe_experts"},
    {.field = "intermediate_size",
     .key = "model.moe_ffn_hidden_size",
     .resolved_key = "model.moe.ffn_hidden_size"},
    {0},
};

/* The class sizes the queries' norm by the hidden size. */
static void write_rest(pt_conversion *c)
{
    pt_experts_write_softmax(c);
    pt_decoder_require_plain_heads(c);
}

static bool suits(pt_conversion *c)
{
    return pt_experts_exist(c) && c->get(c, "model.qk_layernorm_whole_projection") != 0;
}

static const pt_family_provider providers[] = {
    {.names = "OlMoEModelProvider*",
     .implied =
         PT_DECODER_KEYS "model.qk_layernorm=true model.qk_layernorm_whole_projection=true "
                         "model.share_embeddings_and_output_weights=false model.moe_router_topk=8 "
                         "model.moe_router_pre_softmax=true model.moe_aux_loss_coeff=0.01 "
                         "model.moe_router_load_balancing_type=seq_aux_loss",
     .expected = "model.moe_ffn_hidden_size model.num_query_groups model.num_moe_experts",
     .layer_spec = "olmoe_layer_spec"},
    {0},
};

const pt_family pt_olmoe_family = {
    .model_type = "olmoe",
    .models = "OLMoE",
    .summary = "Llama with experts in every layer, `qk_layernorm_whole_projection` and "
               "optionally `clip_qkv`",
    .providers = providers,
    .class_name = "OlmoeForCausalLM",
    .defaults = "{'vocab_size': 50304, 'hidden_size': 2048, 'intermediate_size': 2048,"
                " 'num_hidden_layers': 16, 'num_attention_heads': 16, 'rms_norm_eps': 1e-5,"
                " 'max_position_embeddings': 4096, 'pad_token_id': 1, 'eos_token_id': 50279,"
                " 'num_experts': 64, 'num_experts_per_tok': 8, 'router_aux_loss_coef': 0.01}",
    .shared_defaults = pt_decoder_defaults,
    .rows = rows,
    .shared_rows = pt_decoder_rows,
    .expert_rows = expert_rows,
    .shared_expert_rows = pt_softmax_router_rows,
    .has_rope = true,
    .names = &pt_decoder_names,
    .read = pt_experts_read_softmax,
    .write = write_rest,
    .hook_fields = "norm_topk_prob",
    .suits = suits,
};
