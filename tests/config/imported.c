/* The architecture that a Hugging Face config.json supplies. */
#include <math.h>

#include "base/count.h"
#include "config/loading.h"
#include "config/record/record.h"
#include "config/schema/schema.h"
#include "config/sublayers.h"
#include "config/words.h"
#include "families/registry.h"

/* `fields` is JSON with ' for ", each after a comma. */
static loaded import(const char *type, const char *fields, const char *overrides)
{
    char *json = text_of("{'model_type': '%s'%s}", type, fields);
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    write_text("model/config.json", json);
    return load(text_of("model=null checkpoint.pretrained_checkpoint=model %s", overrides));
}

static const pt_model_config *model_of(const char *type, const char *fields)
{
    return &accepted(import(type, fields, ""))->model;
}

Test(imported, absent_fields_take_each_familys_defaults)
{
    static const struct {
        const char *type;
        int64_t ffn, groups, head, vocab, eod;
    } cases[] = {
        {"gpt2", 3072, 12, 64, 50257, 50256},   {"llama", 11008, 32, 128, 32000, 2},
        {"mistral", 14336, 8, 128, 32000, 2},   {"qwen2", 22016, 32, 128, 151936, -1},
        {"qwen3", 22016, 32, 128, 151936, -1},  {"mixtral", 14336, 8, 128, 32000, 2},
        {"qwen3_moe", 6144, 4, 64, 151936, -1}, {"deepseek_v3", 18432, 128, 192, 129280, 1},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const pt_config *c = accepted(import(cases[i].type, "", ""));
        const pt_model_config *m = &c->model;
        const char *type = cases[i].type;
        bool gpt2 = strcmp(type, "gpt2") == 0;
        cr_expect_str_eq(m->family, type);
        cr_expect(m->ffn_hidden_size == cases[i].ffn && m->num_query_groups == cases[i].groups &&
                  m->kv_channels == cases[i].head && m->vocab_size == cases[i].vocab &&
                  c->dataset.eod_id == cases[i].eod);
        cr_expect(m->share_embeddings_and_output_weights == gpt2 && m->gated_linear_unit != gpt2);
        cr_expect(m->mlp_bias == gpt2 && m->attention_output_bias == gpt2);
        cr_expect_eq(m->qkv_bias, pt_words_have("gpt2 qwen2", type));
        cr_expect_eq(m->qk_layernorm, pt_words_have("qwen3 qwen3_moe deepseek_v3", type));
        cr_expect_eq(m->activation_func, gpt2 ? PT_GELU_TANH : PT_SILU);
        cr_expect_eq(m->normalization, gpt2 ? PT_LAYER_NORM : PT_RMS_NORM);
        cr_expect_eq(m->layernorm_epsilon, pt_words_have("gpt2 mixtral", type) ? 1e-5 : 1e-6);
        cr_expect_eq(m->hidden_dropout + m->attention_dropout + m->embedding_dropout,
                     gpt2 ? 0.1 + 0.1 + 0.1 : 0);
    }
    cr_expect_eq(model_of("qwen3", ", 'hidden_size': 64")->kv_channels, 128);
    cr_expect_eq(model_of("qwen2", ", 'hidden_size': 64")->kv_channels, 2);
    cr_expect_eq(model_of("mistral", ", 'num_key_value_heads': null")->num_query_groups, 32);
}

static void expect_rows_name_keys(const pt_family *family, const pt_family_row *row)
{
    for (; pt_family_is_row(row); row++) {
        cr_expect(row->field || row->value, "%s: %s replaces no row", family->model_type, row->key);
        cr_expect(!row->key || pt_schema_find(row->key), "%s", row->key);
        cr_expect(!row->resolved_key || pt_schema_find(row->resolved_key), "%s", row->resolved_key);
    }
}

Test(imported, every_registered_family_is_whole_and_imports_from_its_defaults)
{
    for (int i = 0; i < pt_family_count; i++) {
        const pt_family *family = pt_families[i];
        cr_expect_eq(pt_family_find(family->model_type), family);
        cr_expect(family->class_name && family->names && family->models && family->summary);
        expect_rows_name_keys(family, pt_family_rows(test_arena(), family));
        expect_rows_name_keys(family, pt_family_expert_rows(test_arena(), family));
        /* GLM's default head is 42 wide, so half of it holds no whole pairs. */
        const char *fields = family->rope.may_be_partial ? ", 'head_dim': 128" : "";
        const pt_config *config = import(family->model_type, fields, "").config;
        cr_expect(config && strcmp(config->model.family, family->model_type) == 0, "%s",
                  family->model_type);
    }
}

Test(imported, a_checkpoint_records_its_family_by_a_name_that_must_be_known)
{
    json_t *record = pt_record_of(accepted(import("qwen3_moe", "", "")));
    cr_expect_str_eq(json_string_value(json_object_get(record, "model.family")), "qwen3_moe");
    json_object_set_new(record, "model.family", json_string("unheard_of"));
    const pt_config *restored;
    pt_error err;
    cr_expect_eq(pt_record_restore(&restored, test_arena(), record, &err), PT_ERR_INPUT);
    expect_contains(err.message, "model.family");
    json_decref(record);
}

Test(imported, fields_count_only_in_the_families_that_read_them)
{
    const char *biases = ", 'attention_bias': true, 'mlp_bias': true";
    const pt_model_config *llama = model_of("llama", biases), *qwen3 = model_of("qwen3", biases);
    cr_expect(llama->qkv_bias && llama->attention_output_bias && llama->mlp_bias);
    cr_expect(qwen3->qkv_bias && qwen3->attention_output_bias && !qwen3->mlp_bias);
    cr_expect(!model_of("mistral", biases)->qkv_bias);
    cr_expect_eq(model_of("gpt2", ", 'scale_attn_weights': false")->softmax_scale, 1);
    cr_expect_eq(accepted(import("llama", ", 'eos_token_id': [7, 9]", ""))->dataset.eod_id, 7);
    cr_expect_eq(accepted(import("gpt2", ", 'vocab_size': 99", ""))->dataset.eod_id, -1);
    cr_expect_eq(accepted(import("gpt2", ", 'n_positions': 32", ""))->dataset.seq_length, 32);
}

Test(imported, every_name_of_the_tanh_gelu_is_taken)
{
    static const char *const names[] = {"gelu_new", "gelu_fast", "gelu_accurate",
                                        "gelu_pytorch_tanh", "gelu_python_tanh"};
    for (int i = 0; i < PT_LENGTH(names); i++)
        cr_expect_eq(model_of("llama", text_of(", 'hidden_act': '%s'", names[i]))->activation_func,
                     PT_GELU_TANH);
}

Test(imported, rope_reads_the_same_from_transformers_4_and_5)
{
    const char *bands = "'rope_type': 'llama3', 'factor': 32.0, 'low_freq_factor': 2, "
                        "'high_freq_factor': 5, 'original_max_position_embeddings': 64";
    const char *forms[] = {text_of(", 'rope_theta': 5e5, 'rope_scaling': {%s}", bands),
                           text_of(", 'rope_parameters': {'rope_theta': 5e5, %s}", bands)};
    for (int i = 0; i < 2; i++) {
        const pt_model_config *m = model_of("llama", forms[i]);
        cr_expect(m->rope_scaling && m->rotary_base == 5e5 && m->rope_scaling_factor == 32);
        cr_expect(m->low_freq_factor == 2 && m->high_freq_factor == 5 && m->old_context_len == 64);
    }
    const pt_model_config *m =
        model_of("llama", ", 'rope_scaling': {'type': 'linear', 'factor': 4}");
    cr_expect(m->seq_len_interpolation_factor == 4 && !m->rope_scaling && m->rotary_base == 1e4);
}

Test(imported, experts_are_routed_as_each_family_routes_them)
{
    const pt_model_config *m = model_of("mixtral", ", 'num_hidden_layers': 2");
    expect_routing(m, (pt_routing){PT_SOFTMAX_OF_CHOSEN, 2, 1, 1, 2, true, 1});
    cr_expect(m->moe.n_experts == 8 && m->moe.ffn_hidden_size == 14336 && m->rotary_base == 1e6);
    cr_expect(m->moe.aux_coeff == 1e-3 && !m->moe.has_expert_bias);
    cr_expect_str_eq(layers_of(m), "*E *E");

    m = model_of("qwen3_moe", ", 'num_hidden_layers': 6, 'decoder_sparse_step': 2, "
                              "'mlp_only_layers': [3, 9], 'num_local_experts': 16");
    expect_routing(m, (pt_routing){PT_SOFTMAX, 8, 1, 1, 8, false, 1});
    cr_expect(m->moe.n_experts == 16 && m->moe.ffn_hidden_size == 768);
    cr_expect_str_eq(layers_of(m), "*- *E *- *- *- *E");
    cr_expect_eq(model_of("qwen3_moe", ", 'num_experts': 0")->moe.n_experts, 0);
    expect_findings(import("qwen3_moe", ", 'norm_topk_prob': true, 'num_experts_per_tok': 1", ""),
                    "moe-top1", "norm_topk_prob");

    m = model_of("deepseek_v3", ", 'num_hidden_layers': 4, 'n_shared_experts': 2");
    expect_routing(m, (pt_routing){PT_SIGMOID, 8, 8, 4, 2, true, 2.5f});
    cr_expect(m->moe.n_experts == 256 && m->moe.shared_hidden_size == 4096);
    cr_expect(m->moe.aux_coeff == 0 && m->moe.seq_aux_coeff == 1e-4);
    cr_expect(m->moe.has_expert_bias && m->moe.bias_update_rate == 1e-3);
    cr_expect_str_eq(layers_of(m), "+- +- +- +E");
    expect_routing(
        model_of("deepseek_v3", ", 'norm_topk_prob': false, 'n_group': 1, 'topk_group': 1"),
        (pt_routing){PT_SIGMOID, 8, 1, 1, 8, false, 2.5f});
}

Test(imported, latents_keep_transformers_epsilon_and_pairs)
{
    const pt_model_config *m = model_of("deepseek_v3", ", 'rms_norm_eps': 1e-3");
    cr_expect(m->latent.q_lora_rank == 1536 && m->latent.norm_epsilon == 1e-6);
    cr_expect(m->rotary_interleaved && m->yarn.factor == 0 && m->softmax_scale == 1 / sqrt(192));
    m = model_of("deepseek_v3", ", 'q_lora_rank': null, 'rope_interleave': false, "
                                "'num_nextn_predict_layers': 2");
    cr_expect(m->latent.q_lora_rank == 0 && !m->rotary_interleaved && m->n_unused_layers == 2);
}

Test(imported, yarn_takes_its_amplitude_as_transformers_does)
{
    double plain = 1 + 0.1 * log(4), doubled = 1 + 0.2 * log(4);
    const struct {
        const char *fields;
        pt_yarn_config want;
        double latent_scale;
    } cases[] = {
        {"'factor': 4, 'beta_fast': 0, 'mscale': 2", {4, 32, 1, 64, true, plain}, 1},
        {"'factor': null, 'truncate': false, 'original_max_position_embeddings': 16",
         {4, 32, 1, 16, false, plain},
         1},
        {"'factor': 4, 'mscale_all_dim': 2, 'beta_slow': 2",
         {4, 32, 2, 64, true, plain},
         doubled * doubled},
        {"'factor': 4, 'mscale': 2, 'mscale_all_dim': 1",
         {4, 32, 1, 64, true, doubled / plain},
         plain * plain},
        {"'factor': 4, 'attention_factor': 3", {4, 32, 1, 64, true, 3}, 1},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *fields =
            text_of(", 'max_position_embeddings': 64, 'rope_scaling': {'type': 'yarn', %s}",
                    cases[i].fields);
        const pt_model_config *llama = model_of("llama", fields),
                              *latent = model_of("deepseek_v3", fields);
        expect_yarn(llama, cases[i].want);
        expect_yarn(latent, cases[i].want);
        cr_expect(llama->position_embedding_type == PT_ROPE &&
                  llama->softmax_scale == 1 / sqrt(128));
        cr_expect_float_eq(latent->softmax_scale, cases[i].latent_scale / sqrt(192), 1e-15);
    }
}

Test(imported, megatrons_keys_for_experts_and_latents_are_checked_too)
{
    static const char *const keys[][2] = {
        {"moe_layer_freq=[0]*3+[1]*58", "moe_layer_freq=1"},
        {"q_lora_rank=1536", "q_lora_rank=null"},
        {"rotary_interleaved=false", "multi_latent_attention=false"},
        {"moe_router_pre_softmax=true", "moe_router_topk=9"},
        {"moe_aux_loss_coeff=0", "moe_router_enable_expert_bias=false"},
        {"rope_type=rope", "rope_type=yarn"},
    };
    for (int i = 0; i < PT_LENGTH(keys); i++) {
        expect_findings(import("deepseek_v3", "", text_of("model.%s", keys[i][0])), "", "");
        expect_findings(import("deepseek_v3", "", text_of("model.%s", keys[i][1])), "architecture",
                        "the imported model supplies it");
    }
    expect_findings(import("llama", "", "model.num_moe_experts=4"), "architecture", "makes it 0");
}

#define SLIDES ", 'num_hidden_layers': 3, 'sliding_window': 16"
#define SWITCHED_ON SLIDES ", 'use_sliding_window': true"
#define ALTERNATE ", 'layer_types': ['sliding_attention', 'full_attention', 'sliding_attention']"

Test(imported, a_window_is_in_the_layers_where_transformers_has_it)
{
    static const char *const cases[][3] = {
        {"mistral", SLIDES, "16 111"},
        {"mistral", SLIDES ALTERNATE, "16 101"},
        {"mistral", ", 'sliding_window': null", ""},
        {"mixtral", SLIDES ALTERNATE, "16 111"},
        {"llama", SWITCHED_ON, ""},
        {"qwen2", SLIDES ", 'max_window_layers': 1", ""},
        {"qwen2", SWITCHED_ON ", 'max_window_layers': 1", "16 011"},
        {"qwen2", SWITCHED_ON, ""},
        {"qwen3", SWITCHED_ON ALTERNATE, "16 101"},
        {"qwen3", SWITCHED_ON ", 'layer_types': ['full_attention']", ""},
        {"qwen3_moe", SWITCHED_ON, "16 111"},
        {"smollm3", SLIDES ", 'no_rope_layers': [1, 0, 1]", ""},
        {"smollm3", SWITCHED_ON ", 'no_rope_layers': [1, 0, 1]", "16 010"},
        {"smollm3", SWITCHED_ON ALTERNATE, "16 101"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        cr_expect_str_eq(windows_of(import(cases[i][0], cases[i][1], "")), cases[i][2], "%s%s",
                         cases[i][0], cases[i][1]);
    expect_findings(import("qwen3", SWITCHED_ON ", 'layer_types': ['sliding_attention']", ""),
                    "imported-model", "lists 1 layers");
}

Test(imported, smollm3_leaves_rope_out_of_the_layers_that_transformers_does)
{
    static const char *const cases[][3] = {
        {"", "4", "000100"},
        {", 'no_rope_layer_interval': 3, 'no_rope_layers': null", "3", "001001"},
        {", 'no_rope_layers': [0, 1, true, false, 1, 1, 0]", "[1,0,0,1,0,0]", "100100"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *fields = text_of(", 'num_hidden_layers': 6%s", cases[i][0]);
        const pt_model_config *m = model_of("smollm3", fields);
        cr_expect_str_eq(pt_layers_to_text(test_arena(), m).unrotated, cases[i][2]);
        cr_expect(m->share_embeddings_and_output_weights && m->rotary_base == 2e6);
        accepted(import("smollm3", fields, text_of("model.no_rope_freq=%s", cases[i][1])));
        expect_findings(import("smollm3", fields, "model.no_rope_freq=2"), "architecture",
                        "other layers");
    }
}

Test(imported, a_key_may_add_a_window_or_repeat_it_but_not_change_it)
{
    cr_expect_str_eq(windows_of(import("llama", SLIDES, "model.window_size=[3,0]")), "4 111");
    static const char *const same[] = {"model.window_size=[15,0] model.window_attn_skip_freq=2",
                                       "model.window_size=[-1,0] model.seq_length=16"};
    for (int i = 0; i < PT_LENGTH(same); i++)
        cr_expect_str_eq(windows_of(import("mistral", SLIDES ALTERNATE, same[i])), "16 101");
    expect_findings(import("mistral", SLIDES, "model.window_size=[16,0]"), "architecture",
                    "makes it [15, 0]");
    expect_findings(import("mistral", SLIDES, "model.window_attn_skip_freq=2"), "architecture",
                    "other layers");
}

Test(imported, what_is_not_implemented_is_refused_by_name)
{
    static const char *const cases[][3] = {
        {"gemma", "", "model_type is gemma"},
        {"llama", ", 'rope_scaling': {'type': 'dynamic'}", "rope_type is dynamic"},
        {"llama", ", 'rope_scaling': {'type': 'yarn'}", "factor is null"},
        {"deepseek_v3", ", 'rope_scaling': {'type': 'linear', 'factor': 2}", "rope_type is linear"},
        {"deepseek_v3", ", 'quantization_config': {'fmt': 'e4m3'}", "quantization_config"},
        {"deepseek_v3", ", 'attention_bias': true", "attention_bias"},
        {"deepseek_v3", ", 'num_key_value_heads': 8", "num_key_value_heads is 8"},
        {"deepseek_v3", ", 'scoring_func': 'softmax'", "scoring_func is softmax"},
        {"deepseek_v3", ", 'first_k_dense_replace': -1", "first_k_dense_replace is -1"},
        {"mixtral", ", 'router_jitter_noise': 0.01", "router_jitter_noise"},
        {"mixtral", ", 'num_local_experts': 4097", "num_local_experts is 4097"},
        {"qwen3_moe", ", 'decoder_sparse_step': 0", "decoder_sparse_step is 0"},
        {"qwen3_moe", ", 'mlp_only_layers': ['x']", "mlp_only_layers is x"},
        {"llama", ", 'rope_scaling': {'type': 'linear'}", "factor is null"},
        {"llama", ", 'rope_parameters': {'full_attention': {}}", "rope_parameters is"},
        {"llama", ", 'partial_rotary_factor': 0.5", "partial_rotary_factor is 0.5"},
        {"llama", ", 'hidden_act': 'mish'", "hidden_act is mish"},
        {"llama", ", 'quantization_config': {'bits': 4}", "quantization_config"},
        {"llama", ", 'is_causal': false", "is_causal"},
        {"llama", ", 'is_causal': null", "is_causal"},
        {"llama", ", 'per_layer_config': {'1': {'hidden_act': 'relu'}}", "per_layer_config"},
        {"llama", ", 'configuration_files': ['config.4.0.json']", "another file"},
        {"llama", ", 'transformers_weights': 'tuned.safetensors'", "tuned.safetensors"},
        {"llama", ", 'rms_norm_eps': NaN", "rms_norm_eps is nan"},
        {"llama", ", 'num_attention_heads': 0", "num_attention_heads is 0"},
        {"llama", ", 'hidden_size': [1]", "hidden_size is ["},
        {"llama", ",\n 'hidden_size': ", "config.json:2: error: not valid JSON"},
        {"qwen3", ", 'layer_types': ['linear_attention']", "linear_attention"},
        {"smollm3", ", 'no_rope_layers': [1, 0]", "no 0 or 1 for layer 2 of 36"},
        {"smollm3", ", 'no_rope_layers': 4", "no 0 or 1 for layer 0"},
        {"smollm3", ", 'no_rope_layer_interval': 0", "no_rope_layer_interval is 0"},
        {"smollm3", SLIDES ALTERNATE, "use_sliding_window is false"},
        {"gpt2", ", 'scale_attn_by_inverse_layer_idx': true", "inverse_layer_idx"},
        {"gpt2", ", 'add_cross_attention': true", "add_cross_attention"},
        {"gpt2", ", 'n_head': 7", "n_embd / n_head"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(import(cases[i][0], cases[i][1], ""), "imported-model", cases[i][2]);
}

Test(imported, keys_may_repeat_the_architecture_but_not_contradict_it)
{
    static const char *const keys[][2] = {
        {"num_layers=32", "num_layers=2"},
        {"normalization=RMSNorm", "normalization=LayerNorm"},
        {"add_qkv_bias=true", "add_qkv_bias=false"},
        {"add_bias_linear=false", "add_bias_linear=true"},
        {"softmax_scale=0.08838835", "softmax_scale=0.088"},
        {"vocab_size=151936", "vocab_size=151935"},
        {"rotary_interleaved=false", "rotary_interleaved=true"},
        {"rope_scaling=false", "rope_scaling=true"},
        {"layernorm_zero_centered_gamma=false", "layernorm_zero_centered_gamma=true"},
        {"share_embeddings_and_output_weights=no", "share_embeddings_and_output_weights=yes"},
    };
    for (int i = 0; i < PT_LENGTH(keys); i++) {
        expect_findings(import("qwen2", "", text_of("model.%s", keys[i][0])), "", "");
        expect_findings(import("qwen2", "", text_of("model.%s", keys[i][1])), "architecture",
                        "model/config.json makes it");
    }
    const pt_model_config *m = &accepted(import("gpt2", "", "model.attention_dropout=0"))->model;
    cr_expect(m->attention_dropout == 0 && m->hidden_dropout == 0.1);
    cr_expect_eq(accepted(import("gpt2", "", "model.hidden_dropout=0"))->model.embedding_dropout,
                 0);
    cr_expect_eq(accepted(import("llama", "", "model.hidden_dropout=0.2"))->model.embedding_dropout,
                 0.2);
}

Test(imported, keys_may_describe_the_same_model_in_other_words)
{
    static const char *const cases[][4] = {
        {"deepseek_v3", "", "rope_type=yarn model.mscale_all_dim=1 model.rotary_scaling_factor=1",
         "rope_type=yarn model.rotary_scaling_factor=2"},
        {"deepseek_v3", "", "position_embedding_type=none",
         "position_embedding_type=learned_absolute"},
        {"deepseek_v3", ", 'n_group': 1, 'topk_group': 1",
         "moe_router_num_groups=4 model.moe_router_group_topk=4",
         "moe_router_num_groups=8 model.moe_router_group_topk=4"},
        {"mixtral", "", "moe_router_num_groups=1 model.moe_router_group_topk=1",
         "moe_router_num_groups=2 model.moe_router_group_topk=1"},
        {"qwen3_moe", "", "ffn_hidden_size=768 model.moe_ffn_hidden_size=768", "ffn_hidden_size=9"},
        {"llama", "", "rope_scaling=true model.rope_scaling_factor=1",
         "rope_scaling=true model.rope_scaling_factor=2"},
        {"llama", "", "position_embedding_type=yarn model.yarn_rotary_scaling_factor=1",
         "position_embedding_type=yarn model.yarn_rotary_scaling_factor=2"},
        {"llama", ", 'rope_scaling': {'type': 'yarn', 'factor': 1}", "position_embedding_type=rope",
         "position_embedding_type=none"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *const *c = cases[i];
        loaded same = import(c[0], c[1], text_of("model.%s", c[2]));
        expect_findings(same, "", "");
        cr_expect_eq(pt_config_fingerprint(accepted(same)),
                     pt_config_fingerprint(accepted(import(c[0], c[1], ""))), "%s", c[2]);
        expect_contains(import(c[0], c[1], text_of("model.%s", c[3])).rules,
                        strstr(c[3], "factor=2") ? "imported-changed" : "architecture");
    }
}

static uint64_t fingerprint_as_if_imported(loaded result)
{
    pt_config config = *accepted(result);
    config.model.has_own_rotation = false;
    config.model.imported_vocab_size = 0;
    return pt_config_fingerprint(&config);
}

#define YARN_KEYS "position_embedding_type=yarn model.yarn_rotary_scaling_factor=4"
#define SCALING(members) ", 'rope_scaling': {" members "}"
#define BANDS "'rope_type': 'llama3', 'low_freq_factor': 1, 'high_freq_factor': 4, "
#define CONTEXT "'original_max_position_embeddings': 64"

Test(imported, keys_that_lengthen_or_grow_a_model_act_as_an_edit_of_its_config)
{
    static const char *const cases[][4] = {
        {"qwen2", "", "rotary_base=1e6", ", 'rope_theta': 1e6"},
        {"llama", ", 'rope_parameters': {'rope_theta': 5}", "rotary_base=7", ", 'rope_theta': 7"},
        {"llama", "", "vocab_size=32001", ", 'vocab_size': 32001"},
        {"llama", "", YARN_KEYS, SCALING("'rope_type': 'yarn', 'factor': 4")},
        {"llama", SCALING(BANDS CONTEXT ", 'factor': 8"),
         YARN_KEYS " model.yarn_original_max_position_embeddings=64 model.yarn_beta_fast=9",
         SCALING("'rope_type': 'yarn', 'factor': 4, 'beta_fast': 9, " CONTEXT)},
        {"llama", SCALING(BANDS CONTEXT ", 'factor': 8"), "rope_scaling_factor=32",
         SCALING(BANDS CONTEXT ", 'factor': 32")},
        {"llama", "", "rope_scaling=true model.rope_scaling_factor=8 model.old_context_len=64",
         SCALING(BANDS CONTEXT ", 'factor': 8")},
        {"llama", "", "seq_len_interpolation_factor=2", SCALING("'type': 'linear', 'factor': 2")},
        {"gpt_oss", "", "yarn_rotary_scaling_factor=64",
         SCALING("'rope_type': 'yarn', 'factor': 64, 'truncate': false, "
                 "'original_max_position_embeddings': 4096")},
        {"deepseek_v3", "", "rope_type=yarn model.rotary_scaling_factor=8 model.mscale_all_dim=1",
         SCALING("'type': 'yarn', 'factor': 8, 'mscale': 1, 'mscale_all_dim': 1")},
        {"gemma3_text", "", "rotary_base=[7,9]", ", 'rope_local_base_freq': 7, 'rope_theta': 9"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *const *c = cases[i];
        loaded changed = import(c[0], c[1], text_of("model.%s", c[2]));
        expect_contains(changed.rules, "imported-changed");
        cr_expect_eq(fingerprint_as_if_imported(changed),
                     fingerprint_as_if_imported(import(c[0], c[3], "")), "%s", c[2]);
    }
    expect_contains(import("gpt_oss", "", "model.position_embedding_type=rope").rules,
                    "architecture");
}

Test(imported, a_resumed_model_may_be_described_in_other_words_too)
{
    static const char *const cases[][2] = {
        {"model.rope_scaling=true", "model.rope_scaling=true model.rope_scaling_factor=2"},
        {"model.position_embedding_type=yarn model.yarn_rotary_scaling_factor=1",
         "model.position_embedding_type=yarn model.yarn_rotary_scaling_factor=2"},
        {"model.rotary_percent=0.6", "model.rotary_percent=1"},
        {"model.layernorm_epsilon=9.999999747e-6", "model.layernorm_epsilon=9.9e-6"},
    };
    const char *base = "model.position_embedding_type=rope model.rotary_percent=0.5";
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        for (int differs = 0; differs < 2; differs++) {
            int count, n_limited = 0;
            const pt_change *changes =
                pt_record_changes(test_arena(), config_of(base),
                                  config_of(text_of("%s %s", base, cases[i][differs])), &count);
            for (int k = 0; k < count; k++)
                n_limited += changes[k].kind != PT_FREE_CHANGE;
            cr_expect_eq(n_limited > 0, differs, "%s", cases[i][differs]);
        }
    }
}

Test(imported, an_adapter_beside_the_weights_is_refused)
{
    expect_findings(import("llama", ", 'transformers_weights': 'model.safetensors'", ""), "", "");
    write_text("model/adapter_config.json", "{}");
    expect_findings(import("llama", "", ""), "imported-model", "merge_and_unload");
}
