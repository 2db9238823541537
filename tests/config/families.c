/* What newer families' config.json files and Megatron-Bridge's providers for them mean. */
#include <math.h>

#include "base/count.h"
#include "config/loading.h"
#include "families/registry.h"

/* `json` has ' for ". */
static loaded import(const char *json, const char *overrides)
{
    char *text = text_of("%s", json);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    write_text("model/config.json", text);
    return load(text_of("model=null checkpoint.pretrained_checkpoint=model %s", overrides));
}

static const pt_model_config *model_of(const char *json)
{
    return &accepted(import(json, ""))->model;
}

#define TYPE(name, fields) "{'model_type': '" name "', " fields "}"
#define SIX "'num_hidden_layers': 6, 'sliding_window': 4"

Test(families, windows_fall_where_each_class_puts_them)
{
    static const char *const cases[][2] = {
        {TYPE("gemma2", SIX), "4 101010"},
        {TYPE("gpt_oss", SIX), "4 101010"},
        {TYPE("gemma3_text", SIX), "4 111110"},
        {TYPE("gemma3_text", SIX ", 'sliding_window_pattern': 3"), "4 110110"},
        {TYPE("olmo3", SIX), "4 111011"},
        {TYPE("phi3", SIX), "4 111111"},
        {TYPE("qwen2_moe", SIX), ""},
        {TYPE("qwen2_moe", SIX ", 'use_sliding_window': true, 'max_window_layers': 4"), "4 101000"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        cr_expect_str_eq(windows_of(import(cases[i][0], "")), cases[i][1], "%s", cases[i][0]);
}

Test(families, older_spellings_of_rope_are_read)
{
    /* Gemma 3 4B's release leaves most of its text part to the class's defaults. */
    const pt_config *gemma = accepted(
        import(TYPE("gemma3", "'eos_token_id': [106, 1], 'text_config': {'hidden_size': 2560, "
                              "'num_hidden_layers': 34, 'sliding_window': 1024, "
                              "'rope_scaling': {'factor': 8.0, 'rope_type': 'linear'}}"),
               ""));
    const pt_model_config *m = &gemma->model;
    cr_expect(m->rotary_base == 1e6 && m->window_rotary_base == 1e4 && m->softmax_scale == 0.0625);
    cr_expect(m->seq_len_interpolation_factor == 8 && m->vocab_size == 262208);
    cr_expect(m->share_embeddings_and_output_weights && gemma->dataset.eod_id == 106);

    m = model_of(TYPE("olmo3", "'rope_theta': 7, 'rope_scaling': {'rope_type': 'yarn', "
                               "'factor': 8, 'attention_factor': 1.25}"));
    cr_expect(m->rotary_base == 7 && m->window_rotary_base == 7 && m->yarn.amplitude == 1.25);

    m = model_of(TYPE("gpt_oss", "'rope_scaling': null"));
    cr_expect(m->yarn.factor == 32 && !m->yarn.rounds_range && m->rotary_base == 150000);
    cr_expect_eq(model_of(TYPE("gpt_oss", "'rope_scaling': {'type': 'default'}"))->yarn.factor, 0);

    m = model_of(TYPE("phi3", "'head_dim': 8, 'partial_rotary_factor': 0.5, "
                              "'max_position_embeddings': 131072, 'rope_scaling': {'type': 'su', "
                              "'short_factor': [1, 1.5], 'long_factor': [2, 40]}"));
    cr_expect_str_eq(m->longrope_long_factor, "2 40");
    cr_expect_float_eq(m->longrope_attention_factor, sqrt(1 + 5.0 / 12), 1e-12);
}

Test(families, a_group_is_scored_as_the_folders_class_scores_it)
{
#define GROUPS "'num_experts_per_tok': 6, 'n_group': 8, 'topk_group': 2"
    cr_expect_eq(model_of(TYPE("deepseek_v3", GROUPS))->moe.routing.group_best, 2);
    cr_expect_eq(model_of(TYPE("glm4_moe", GROUPS ", 'head_dim': 8"))->moe.routing.group_best, 2);
    pt_routing v2 = model_of(TYPE("deepseek_v2", GROUPS ", 'topk_method': 'group_limited_greedy'"))
                        ->moe.routing;
    cr_expect(v2.group_best == 1 && v2.n_groups == 8 && !v2.normalised);
    cr_expect_eq(model_of(TYPE("deepseek_v2", GROUPS))->moe.routing.n_groups, 1);
}

Test(families, gpt_oss_takes_its_balancing_coefficient_only_where_transformers_would)
{
    cr_expect_eq(model_of(TYPE("gpt_oss", "'router_aux_loss_coef': 0.9"))->moe.aux_coeff, 0);
    cr_expect_eq(model_of(TYPE("gpt_oss", "'output_router_logits': true"))->moe.aux_coeff, 1e-3);
}

Test(families, a_field_that_cannot_be_honoured_is_refused_by_name)
{
#define QUANTISED(members) TYPE("llama", "'quantization_config': {" members "}")
    static const char *const cases[][2] = {
        {TYPE("gemma4", "'x': 1"), "gemma3_text, gemma3, qwen2_moe"},
        {TYPE("gemma2", "'query_pre_attn_scalar': 0"), "query_pre_attn_scalar is 0"},
        {TYPE("gemma2", "'sliding_window': null"), "sliding_window is null"},
        {TYPE("gemma2", "'final_logit_softcapping': 0"), "final_logit_softcapping is 0"},
        {TYPE("gemma3_text", "'attn_logit_softcapping': 50"), "attn_logit_softcapping is 50"},
        {TYPE("gemma3", "'text_config': {'use_bidirectional_attention': true}"), "bidirectional"},
        {TYPE("gemma3_text", "'rope_local_base_freq': 0"), "rope_local_base_freq is 0"},
        {TYPE("gemma3_text", "'rope_scaling': {'type': 'linear', 'factor': 2}"), "rope_type"},
        {TYPE("olmo3", "'rope_parameters': {'rope_theta': 5}"), "rope_parameters has members"},
        {TYPE("olmo3", "'rope_parameters': {'sliding_attention': {'rope_type': 'yarn'}}"),
         "sliding_attention is"},
        {TYPE("gemma3_text", "'rope_scaling': {'factor': 8}"), "a factor but no rope_type"},
        {TYPE("granite", "'rope_parameters': {'factor': 8}"), "a factor but no rope_type"},
        {TYPE("olmoe", "'sliding_window': 9"), "sliding_window is 9"},
        {TYPE("olmoe", "'clip_qkv': 0"), "clip_qkv is 0"},
        {TYPE("gpt_oss", "'swiglu_alpha': 1"), "swiglu_alpha is 1"},
        {TYPE("gpt_oss", "'swiglu_limit': 0"), "swiglu_limit is 0"},
        {TYPE("phi3", "'rope_scaling': {'type': 'linear', 'factor': 2}"), "rope_type is linear"},
        {TYPE("phi3", "'head_dim': 2, 'rope_scaling': {'type': 'su', 'short_factor': [1], "
                      "'long_factor': [0]}"),
         "long_factor is ["},
        {TYPE("deepseek_v2", "'norm_topk_prob': true"), "norm_topk_prob is true"},
        {TYPE("deepseek_v2", "'topk_method': 'noaux_tc'"), "topk_method is noaux_tc"},
        {TYPE("deepseek_v3", "'topk_group': 0"), "topk_group is 0"},
        {TYPE("deepseek_v2", "'mlp_bias': true"), "mlp_bias is true"},
        {QUANTISED("'quant_method': 'awq'"), "quant_method is awq"},
        {QUANTISED("'quant_method': 'fp8', 'fmt': 'e5m2'"), "fmt is e5m2"},
        {QUANTISED("'quant_method': 'fp8', 'activation_scheme': 'static'"), "scheme is static"},
        {QUANTISED("'quant_method': 'fp8', 'weight_block_size': null"), "block_size is null"},
        {QUANTISED("'quant_method': 'fp8', 'weight_block_size': [0, 8]"), "block_size is ["},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(import(cases[i][0], ""), "imported-model", cases[i][1]);
}

Test(families, a_new_key_cannot_contradict_an_imported_model)
{
    static const char *const keys[] = {"post_sublayer_norm=true", "logits_scaling=2",
                                       "softmax_type=learnable", "window_rotary_base=5"};
    for (int i = 0; i < PT_LENGTH(keys); i++)
        expect_findings(import(TYPE("llama", "'x': 1"), text_of("model.%s", keys[i])),
                        "architecture", "makes it");
}

static loaded provided(const char *class, const char *keys)
{
    return load_yaml(text_of("model: {_target_: megatron.bridge.models.%s, num_layers: 6, "
                             "kv_channels: 8, %s}",
                             class, keys),
                     "");
}

Test(families, providers_imply_what_no_key_of_megatrons_says)
{
    loaded gemma3 = provided(
        "Gemma3ModelProvider",
        "rotary_base: [5, 70], window_size: 4, interleaved_attn_pattern: [2, 1], "
        "rope_scaling_factor: 8, softmax_scale: 0.5, is_vision_language: false, "
        "transformer_layer_spec: {_call_: false, _target_: megatron.bridge.gemma3_layer_spec}");
    const pt_model_config *m = &accepted(gemma3)->model;
    cr_expect_str_eq(windows_of(gemma3), "4 110110");
    cr_expect(m->post_sublayer_norm && m->scale_embeddings && m->qk_layernorm);
    cr_expect(m->window_rotary_base == 5 && m->rotary_base == 70 && m->softmax_scale == 0.5);
    cr_expect_eq(m->seq_len_interpolation_factor, 8);
    cr_expect_str_eq(windows_of(provided("Gemma3ModelProvider1B", "")), "512 111110");

    loaded gemma2 = provided("Gemma2ModelProvider", "query_pre_attn_scalar: 16");
    m = &accepted(gemma2)->model;
    cr_expect_str_eq(windows_of(gemma2), "4096 101010");
    cr_expect(m->attn_logit_softcapping == 50 && m->softmax_scale == 0.25 && !m->qk_layernorm);

    m = &accepted(provided("GPTOSSProvider20B", "num_moe_experts: 8"))->model;
    cr_expect(m->add_router_bias && m->yarn.factor == 32 && m->activation_func_clamp_value == 7);

    m = &accepted(provided("GPTModelProvider",
                           "num_moe_experts: 8, transformer_layer_spec: "
                           "{_call_: false, _target_: megatron.bridge.olmoe_layer_spec}"))
             ->model;
    cr_expect(m->qk_layernorm && m->qk_layernorm_whole_projection);
}

#define SIZES                                                                                      \
    "ffn_hidden_size: 8, num_moe_experts: 8, moe_ffn_hidden_size: 8, moe_layer_freq: 1, "          \
    "moe_shared_expert_intermediate_size: 8"

Test(families, a_provider_supplies_or_demands_each_key_that_its_class_sets)
{
    const pt_model_config *m = &accepted(provided("DeepSeekV2LiteModelProvider", SIZES))->model;
    cr_expect(!m->moe.routing.normalised && m->moe.routing.scale == 1);
    cr_expect(!m->share_embeddings_and_output_weights);

    m = &accepted(provided("KimiK2Provider", SIZES))->model;
    cr_expect(m->moe.bias_update_rate == 1e-3 && m->moe.routing.normalised);
    cr_expect_float_eq(m->moe.routing.scale, 2.827, 1e-6);
    cr_expect(m->yarn.factor == 32 && m->yarn.beta_fast == 1 && m->rotary_base == 5e4);

    m = &accepted(provided("GLMMoEModelProvider", SIZES ", mtp_num_layers: 1"))->model;
    cr_expect(m->moe.seq_aux_coeff == 1e-3 && m->mtp_loss_scaling_factor == 0.3);
    expect_contains(provided("GLM45ModelProvider355B", SIZES).printed, "topk_scaling_factor");

    loaded gemma =
        provided("Gemma3ModelProvider", "activation_func: {_call_: false, _target_: "
                                        "megatron.bridge.models.activations.openai_gelu}");
    cr_expect(accepted(gemma)->model.activation_func == PT_GELU_TANH);
    cr_expect(!strstr(gemma.printed, "class-defaults"), "%s", gemma.printed);
    m = &accepted(provided("Gemma3ModelProvider27B", ""))->model;
    cr_expect_float_eq(m->softmax_scale, 1 / sqrt(168), 1e-12);
}

Test(families, every_provider_gives_a_valid_model)
{
    for (int i = 0; i < pt_family_count; i++)
        for (const pt_family_provider *p = pt_families[i]->providers; p && p->names; p++) {
            char *name = text_of("%.*s", (int)strcspn(p->names, " "), p->names);
            loaded got = provided(name, "num_moe_experts: 8");
            cr_expect(got.config, "%s: %s", name, got.printed);
        }
}

Test(families, a_providers_window_gives_way_to_an_imported_models)
{
    loaded got =
        import(TYPE("gemma3_text", SIX), "model._target_=megatron.bridge.Gemma3ModelProvider");
    cr_expect_str_eq(windows_of(got), "4 111110");
}

Test(families, hf_model_id_supplies_an_architecture_unless_one_is_written)
{
    const char *path =
        write_text("x.json", "{\"model_type\": \"olmo2\", \"initializer_range\": 0.5}");
    const pt_config *config = config_of(text_of("model=null model.hf_model_id=%s", path));
    cr_expect(!config->checkpoint.pretrained_checkpoint && config->model.post_sublayer_norm);
    cr_expect_eq(config->model.init_method_std, 0.5);
    cr_expect(!config_of("model.hf_model_id=allenai/OLMo-2")->model.family);
    expect_findings(load("model=null model.hf_model_id=allenai/OLMo-2"), "imported-model",
                    "Download");
}
