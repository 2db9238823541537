/* What the keys of layers, experts, latent attention and RoPE resolve to. */
#include <math.h>

#include "base/count.h"
#include "config/loading.h"
#include "config/schema/schema.h"

#define MOE "model.num_moe_experts=8 "
#define MLA "model.multi_latent_attention=true "
#define SIX MOE "model.num_layers=6 model.moe_layer_freq="
#define ROUTER "model.moe_router_"

Test(layers, every_form_lists_the_sublayers)
{
    static const char *const cases[][2] = {
        {"", "*- *-"},
        {MLA, "+- +-"},
        {MOE, "*E *E"},
        {MOE MLA "model.moe_layer_freq=[0,1]", "+- +E"},
        {SIX "4", "*E *- *- *- *E *-"},
        {SIX "([0]*2+[1]*4)", "*- *- *E *E *E *E"},
        {SIX "[0,1]*3", "*- *E *- *E *- *E"},
        {SIX "2*([1]+[0]*2)+[1]*0+[]", "*E *- *- *E *- *-"},
        {MOE "model.num_layers=4 model.hybrid_layer_pattern=-+E+", "- + E +"},
        {MOE "model.hybrid_layer_pattern=*|E", "* E"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        cr_expect_str_eq(layers_of(&config_of(cases[i][0])->model), cases[i][1]);
    const char *yaml = "model: {num_moe_experts: 2, moe_layer_freq: '[ 0, ] + [1] * 1'}";
    cr_expect_str_eq(layers_of(&accepted(load_yaml(yaml, ""))->model), "*- *E");
}

Test(layers, a_frequency_that_cannot_be_read_is_one_finding)
{
    static const char *const cases[][2] = {
        {"0", "whole number from 1"},
        {"1.5", "whole number from 1"},
        {"every", "whole number from 1"},
        {"([1]*6", "a sum of"},
        {"[1]*6)", "a sum of"},
        {"[1]*[6]", "a sum of"},
        {"[1]*6+", "a sum of"},
        {"((((((((((((((((((((((((((((((((([1]*6)))))))))))))))))))))))))))))))))", "a sum of"},
        {"[2]*6", "other than 0 and 1"},
        {"[0,1,1,1,1,[1]]", "other than 0 and 1"},
        {"[1]*5", "lists 5 layers, but the model has 6"},
        {"[1]*99999999999999999999999", "over 2^21"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(text_of(SIX "%s model.expert_model_parallel_size=2", cases[i][0])),
                        "moe-layers", cases[i][1]);
    expect_findings(load(MOE "model.num_layers=2e9"), "actions", "");
}

Test(layers, what_is_not_implemented_is_refused_by_name)
{
    static const char *const cases[][3] = {
        {"model.hybrid_layer_pattern=DE", "pattern", "sparse attention (D)"},
        {"model.moe_apply_probs_on_input=true", "unsupported", "moe_apply_probs_on_input"},
        {"model.moe_input_jitter_eps=0.1", "unsupported", "moe_input_jitter_eps"},
        {ROUTER "force_load_balancing=true", "unsupported", "force_load_balancing"},
        {ROUTER "load_balancing_type=global_aux_loss", "moe-balancing", "is global_aux_loss"},
        {ROUTER "load_balancing_type=quantile_balancing", "moe-balancing", "is quantile_balancing"},
        {ROUTER "load_balancing_type=[aux_loss,aux_loss] model.moe_aux_loss_coeff=[1,2]",
         "moe-balancing", "each loss once"},
        {"model.num_moe_experts=4097", "bad-value", "4096"},
        {ROUTER "topk=65", "bad-value", "64"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(text_of(MOE "%s", cases[i][0])), cases[i][1], cases[i][2]);
}

Test(experts, routing_follows_the_score_function_and_the_groups)
{
    static const struct {
        const char *overrides;
        pt_routing want;
    } cases[] = {
        {"", {PT_SOFTMAX_OF_CHOSEN, 2, 1, 1, 2, true, 1}},
        {ROUTER "pre_softmax=true " ROUTER "num_groups=2", {PT_SOFTMAX, 2, 1, 1, 2, false, 1}},
        {ROUTER "score_function=sigmoid " ROUTER "topk=1", {PT_SIGMOID, 1, 1, 1, 1, false, 1}},
        {ROUTER "score_function=sqrtsoftplus " ROUTER "pre_softmax=true " ROUTER
                "topk_scaling_factor=2.5",
         {PT_SQRT_SOFTPLUS, 2, 1, 1, 2, true, 2.5f}},
        {ROUTER "topk=5 " ROUTER "num_groups=2 " ROUTER "group_topk=2",
         {PT_SOFTMAX_OF_CHOSEN, 5, 2, 2, 2, true, 1}},
        {ROUTER "num_groups=4 " ROUTER "group_topk=3", {PT_SOFTMAX_OF_CHOSEN, 2, 4, 3, 1, true, 1}},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_routing(&config_of(text_of(MOE "%s", cases[i].overrides))->model, cases[i].want);
}

Test(experts, each_loss_takes_its_own_coefficient)
{
    const pt_moe_config *m = &config_of(MOE "model.moe_aux_loss_coeff=0.5")->model.moe;
    cr_expect(m->n_experts == 8 && m->ffn_hidden_size == 64 && !m->shared_hidden_size);
    cr_expect(m->aux_coeff == 0.5 && m->seq_aux_coeff == 0 && m->z_coeff == 0);
    cr_expect(!m->has_expert_bias && m->capacity_factor == 0 && m->keeps_heaviest);
    m = &config_of(MOE ROUTER "load_balancing_type=[seq_aux_loss,none,aux_loss] "
                              "model.moe_aux_loss_coeff=[1,2,3] model.moe_z_loss_coeff=4 " ROUTER
                              "enable_expert_bias=true model.moe_expert_capacity_factor=1.5 "
                              "model.moe_token_drop_policy=position")
             ->model.moe;
    cr_expect(m->seq_aux_coeff == 1 && m->aux_coeff == 3 && m->z_coeff == 4);
    cr_expect(m->has_expert_bias && m->bias_update_rate == 1e-3);
    cr_expect(m->capacity_factor == 1.5 && !m->pads_to_capacity && !m->keeps_heaviest);
    cr_expect_eq(config_of(MOE "model.moe_layer_freq=[0,0]")->model.moe.n_experts, 0);
}

Test(experts, are_a_module_to_graphs_and_to_recomputation)
{
#define GRAPHS "model.cuda_graph_impl=transformer_engine "
    const pt_model_config *m = &config_of(MOE GRAPHS "model.moe_expert_capacity_factor=1 "
                                                     "model.moe_pad_expert_input_to_capacity=true "
                                                     "model.moe_layer_recompute=true")
                                    ->model;
    cr_expect_eq(m->graphed_modules, PT_ATTENTION_MODULE | PT_MLP_MODULE | PT_MOE_MODULE);
    cr_expect_eq(m->recomputed_modules, PT_MOE_MODULE);
    m = &config_of(MOE GRAPHS "model.cuda_graph_modules=[attn,moe_router] "
                              "model.recompute_granularity=selective "
                              "model.recompute_modules=[moe,moe_act,layernorm]")
             ->model;
    cr_expect_eq(m->graphed_modules, PT_ATTENTION_MODULE);
    cr_expect_eq(m->recomputed_modules, PT_MOE_MODULE | PT_NORM_MODULE);
}

Test(latents, take_megatrons_defaults)
{
    const pt_model_config *m = &config_of(MLA "model.rotary_interleaved=false")->model;
    const pt_latent_config *l = &m->latent;
    cr_expect(l->q_lora_rank == 512 && l->kv_lora_rank == 512 && l->qk_head_dim == 128 &&
              l->qk_pos_emb_head_dim == 64 && l->v_head_dim == 128 && l->norm_epsilon == 1e-5);
    cr_expect(m->rotary_interleaved && !m->qkv_bias && m->attention_output_bias);
    expect_yarn(m, (pt_yarn_config){40, 32, 1, 4096, true, 1 + 0.1 * log(40)});
    cr_expect_float_eq(m->softmax_scale, 1 / sqrt(192), 1e-15);

    m = &config_of(MLA "model.q_lora_rank=null model.mscale_all_dim=1")->model;
    cr_expect(m->latent.q_lora_rank == 0 && m->yarn.amplitude == 1);
    cr_expect_float_eq(m->softmax_scale, 0.1352337788608801, 1e-15); /* DeepSeek-V3's. */
    cr_expect_eq(config_of(MLA "model.rope_type=rope")->model.yarn.factor, 0);
    expect_findings(load(MLA "model.num_query_groups=3"), "overwritten", "makes it 4");
}

Test(yarn, leaves_the_softmax_scale_of_plain_attention_alone)
{
    const pt_model_config *m =
        &config_of("model.position_embedding_type=yarn model.yarn_rotary_scaling_factor=8 "
                   "model.yarn_beta_slow=2 model.yarn_mscale=3 model.yarn_mscale_all_dim=1 "
                   "model.yarn_correction_range_round_to_int=false")
             ->model;
    cr_expect(m->position_embedding_type == PT_ROPE && m->softmax_scale == 0.5);
    expect_yarn(m,
                (pt_yarn_config){8, 32, 2, 4096, false, (1 + 0.3 * log(8)) / (1 + 0.1 * log(8))});
    expect_findings(load("model.position_embedding_type=yarn"), "missing-key", "yarn_rotary");
}

Test(layers, a_window_skips_every_nth_layer_or_those_listed)
{
    static const char *const cases[][2] = {
        {"", "4 1111"},
        {"model.window_attn_skip_freq=2", "4 1010"},
        {"model.window_attn_skip_freq=3", "4 1101"},
        {"model.window_attn_skip_freq=1", ""},
        {"model.window_attn_skip_freq=[0,1,1,0]", "4 0110"},
        {"model.window_attn_skip_freq=[0]+[1]*3", "4 0111"},
        {"model.window_attn_skip_freq=3 model.hybrid_layer_pattern='*-**'", "4 1001"},
        {"model.window_size=[-1,-1]", ""},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        cr_expect_str_eq(
            windows_of(load(text_of("model.num_layers=4 model.window_size=[3,0] %s", cases[i][0]))),
            cases[i][1], "%s", cases[i][0]);
}

Test(layers, rope_skips_every_nth_layer_or_those_listed)
{
    /* The second column has a 1 for each layer that rotates. */
    static const char *const cases[][2] = {
        {"null", "1111"},
        {"0", "1111"},
        {"false", "1111"},
        {"[]", "1111"},
        {"1", "0000"},
        {"2", "1010"},
        {"3", "1101"},
        {"[1,0,0,1]", "0110"},
        {"[1]+[0]*3", "0111"},
        {"2 model.hybrid_layer_pattern='*-**'", "1010"},
        {"4 model.position_embedding_type=yarn model.yarn_rotary_scaling_factor=2", "1110"},
        {"2 model.position_embedding_type=none", "0000"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        loaded result = load(
            text_of("model.num_layers=4 model.position_embedding_type=rope model.no_rope_freq=%s",
                    cases[i][0]));
        cr_assert(result.config, "%s", result.printed);
        for (int layer = 0; layer < 4; layer++)
            cr_expect_eq(result.config->model.layers[layer].sublayers[0].rotates,
                         cases[i][1][layer] == '1', "%s, layer %d", cases[i][0], layer);
    }
}

Test(layers, each_size_in_the_table_of_kinds_is_its_row_of_the_schema)
{
    for (pt_sublayer_kind kind = 0; kind < PT_SUBLAYER_KINDS; kind++) {
        cr_expect_eq(pt_sublayer_kind_of(pt_sublayer_kinds[kind].symbol), kind);
        cr_expect(pt_schema_find(pt_sublayer_kinds[kind].present));
        PT_FOR_SIZES (size, kind) {
            const pt_key *row = pt_schema_find(size->key);
            cr_assert(row, "%s", size->key);
            cr_expect(row->offset == (ptrdiff_t)(offsetof(pt_config, model) + size->offset) &&
                          row->bytes == sizeof(int64_t),
                      "%s", size->key);
        }
    }
}
