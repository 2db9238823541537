/* ptrain export: what comes out is what was trained, or nothing comes out. */
#include "base/count.h"
#include "base/json.h"
#include "checkpoint/foreign/hf_export.h"
#include "checkpoint/foreign/hf_folder.h"
#include "cli/ptrain.h"

#define EXPORT PTRAIN " export "
#define SHORT                                                                                      \
    " dataset.split=8,2,0 validation.eval_iters=1 validation.eval_interval=0 "                     \
    "train.global_batch_size=4 train.train_iters=2 scheduler.lr_warmup_iters=0 "
#define SAVE SHORT " checkpoint.save=saved "
#define FOLDED " model.rotary_interleaved=true model.layernorm_zero_centered_gamma=true "
#define FOUR_HEADS " model.num_attention_heads=4 "
#define GPT2 GPT2_LIKE " model.num_query_groups=6 model.kv_channels=5 "
#define YARN " model.position_embedding_type=yarn model.yarn_rotary_scaling_factor=4 "
#define WINDOW " model.window_size=[3,0] "
#define SKIPPING WINDOW " model.window_attn_skip_freq=2 "
#define GEMMA SANDWICH " model.scale_embeddings=true "
#define GPT_OSS                                                                                    \
    EXPERTS " model.activation_func=quick_gelu model.activation_func_clamp_value=0.1 "             \
            "model.glu_linear_offset=1 "
#define NEMOTRON(symbols)                                                                          \
    PATTERN(symbols)                                                                               \
    MAMBA_SIZES " model.gated_linear_unit=false model.position_embedding_type=none "
#define DEEPSEEK DEEPSEEK_LIKE " model.moe_shared_expert_intermediate_size=36 "

static const char *scratch_text(const char *name)
{
    return read_file(scratch_path(name), NULL);
}

static const char *listing(const char *folder)
{
    return shell("LC_ALL=C ls -A -I .stdout -I .stderr %s | tr '\\n' ' '", folder).out;
}

/* The last run's validation loss is that of the folder "hf". Then removes both. */
static void expect_imported_loss(const char *name, int seq_length)
{
    double trained = metric("valid_loss").values[0];
    write_text("import.yaml", "checkpoint: {pretrained_checkpoint: hf}\n");
    expect_exit(0, text_of(PTRAIN " run import.yaml" TINY_DATA SHORT "--device cpu --threads 1 "
                                  "train.micro_batch_size=1 validation.skip_train=true "
                                  "dataset.shuffle=false logger.metrics_path=metrics.jsonl "
                                  "model.seq_length=%d && rm -r saved hf",
                           seq_length));
    /* Only the order of sums in fp32 differs. */
    cr_expect_float_eq(metric("valid_loss").values[0] / trained, 1, 1e-6, "%s", name);
}

static void expect_same_loss(const char *name, const char *family, int seq_length)
{
    expect_contains(expect_exit(0, EXPORT "saved hf --dtype fp32").out, text_of(": %s,", family));
    expect_imported_loss(name, seq_length);
}

static void train_oracle(const char *name, const char *settings)
{
    expect_exit(0, text_of(PTRAIN " run " ORACLES "/train/%s/config.yaml" TINY_DATA SAVE
                                  "checkpoint.pretrained_checkpoint=" ORACLES "/train/%s/model "
                                  "model.seq_length=16 logger.metrics_path=metrics.jsonl "
                                  "--device cpu --threads 1 %s",
                           name, name, settings));
}

static void train_tiny(const char *settings)
{
    expect_exit(0, text_of(RUN SAVE "dataset.shuffle=false --threads 1 %s", settings));
}

Test(export, every_imported_model_keeps_its_loss_and_its_family)
{
    static const char *const cases[][3] = {
        {"gpt2", "gpt2", TP(2) PP(2)},
        {"gpt2-untied", "gpt2", FSDP2},
        {"llama", "llama", TP(4)},
        {"llama-sgd", "llama", HFSDP},
        {"llama3", "llama", CP(2) DISTOPT},
        {"mistral", "mistral", FSDP1(optim_grads)},
        {"qwen2", "qwen2", PP(2) FSDP2},
        {"qwen3", "qwen3", CP(2) HSDP},
        {"smollm3", "smollm3", TP(2) PP(2)},
        {"mixtral", "mixtral", EP(2) TP(2) ETP(2)},
        {"qwen3-moe", "qwen3_moe", EP(4)},
        {"qwen3-moe-yarn", "qwen3_moe", EP(2) DISTOPT},
        {"deepseek-v3", "deepseek_v3", EP(2) FSDP2 "model.moe_router_bias_update_rate=0.05"},
        {"deepseek-v3-yarn", "deepseek_v3", TP(2) PP(2)},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        train_oracle(cases[i][0], text_of("--ranks 4 %s", cases[i][2]));
        expect_same_loss(cases[i][0], cases[i][1], 16);
    }
}

Test(export, smollm3_follows_pytorchs_curve_under_each_split_and_exports_its_last_loss)
{
    static const char *const cases[] = {TP(2) "model.sequence_parallel=true", CP(2), PP(2) FSDP2};
    const char *run = "cd " ORACLES "/train/smollm3 && " PTRAIN " run config.yaml --device cpu "
                      "--threads 1 train.micro_batch_size=6";
    const char *metrics = scratch_path("metrics.jsonl");
    json_t *expected = json_load_file(ORACLES "/train/smollm3/expected.json", 0, NULL), *point;
    cr_assert_not_null(expected);
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        expect_exit(0, text_of("%s --ranks 4 %s checkpoint.save=%s logger.metrics_path=%s", run,
                               cases[i], scratch_path("saved"), metrics));
        size_t update;
        json_array_foreach (json_object_get(expected, "loss"), update, point)
            cr_expect_float_eq(metric("loss").values[update] / json_number_value(point), 1, 1e-5);
        json_array_foreach (json_object_get(expected, "grad_norm"), update, point)
            cr_expect_float_eq(metric("grad_norm").values[update] / json_number_value(point), 1,
                               1e-5);

        expect_exit(0, EXPORT "saved hf --dtype fp32 && rm -r saved metrics.jsonl");
        expect_exit(0, text_of("%s checkpoint.pretrained_checkpoint=%s logger.metrics_path=%s "
                               "train.exit_interval=1",
                               run, scratch_path("hf"), metrics));
        point = json_object_get(expected, "final_loss_on_first_batch");
        cr_expect_float_eq(metric("loss").values[0] / json_number_value(point), 1, 1e-5);
        expect_exit(0, "rm -r hf metrics.jsonl");
    }
    json_decref(expected);
}

Test(export, a_seeded_model_takes_the_family_that_fits)
{
    static const char *const cases[][2] = {
        {"gpt2", GPT2 "model.max_position_embeddings=20 model.layernorm_zero_centered_gamma=true"},
        {"gpt2", GPT2 "model.add_bias_linear=false model.position_embedding_type=none "
                      "model.softmax_scale=1 model.share_embeddings_and_output_weights=false"},
        {"llama", FOLDED "model.add_bias_linear=true model.seq_len_interpolation_factor=3"},
        {"llama", "model.rope_scaling=true model.rope_scaling_factor=8 model.old_context_len=16"},
        {"llama", YARN "model.yarn_mscale=2 model.yarn_correction_range_round_to_int=false"},
        {"llama", "model.num_layers=4 'model.hybrid_layer_pattern=\"*-*-\"'"},
        {"mistral", FOUR_HEADS YARN "model.yarn_mscale_all_dim=0.5"},
        {"mistral", WINDOW},
        {"qwen2", SKIPPING},
        {"qwen2", FOLDED "model.add_qkv_bias=true"},
        {"qwen3", FOLDED "model.qk_layernorm=true model.add_qkv_bias=true"},
        {"smollm3", FOLDED SKIPPING "model.no_rope_freq=[1,0]"},
        {"smollm3",
         "model.num_layers=4 'model.hybrid_layer_pattern=\"*-*-\"' model.no_rope_freq=[0,0,1,0]"},
        /* The nearest family is Llama, whose heads must divide the hidden size. */
        {"smollm3", FOUR_HEADS "model.add_bias_linear=true"},
        {"mixtral", EXPERTS ROUTER_LOSSES WINDOW},
        {"qwen3_moe", EXPERTS "model.qk_layernorm=true model.moe_layer_freq=[1,0] "
                              "model.moe_router_pre_softmax=true"},
        {"deepseek_v3", DEEPSEEK "model.layernorm_epsilon=0.05 model.mscale_all_dim=0.7 "
                                 "model.moe_layer_freq=[0,1]"},
        {"deepseek_v3", LATENT EXPERTS "model.qk_layernorm=true model.moe_router_topk=3 "
                                       "model.moe_router_score_function=sigmoid"},
        {"deepseek_v3", LATENT "model.qk_layernorm=true model.q_lora_rank=null "
                               "model.rope_type=rope model.position_embedding_type=none"},
        {"deepseek_v3",
         LATENT "model.qk_layernorm=true model.rope_type=rope model.mscale_all_dim=1"},
        {"deepseek_v3",
         LATENT "model.qk_layernorm=true model.q_lora_rank=null model.softmax_scale=1"},
        {"llama", "model.rope_scaling=true model.seq_len_interpolation_factor=2"},
        {"mixtral", EXPERTS "model.moe_expert_capacity_factor=100"},
        {"llama", LONGROPE "model.max_position_embeddings=40"},
        {"phi3", FOLDED WINDOW "model.rotary_percent=0.5"},
        {"phi3", LONGROPE "model.hidden_size=48"},
        {"granite", "model.softmax_scale=0.25"},
        {"granite", "model.residual_multiplier=0.3 model.logits_scaling=2"},
        {"olmo2", FOLDED OLMO_LIKE},
        {"olmo3", OLMO_LIKE TWO_BASES YARN},
        {"olmo3", OLMO_LIKE SKIPPING},
        {"gemma2", GEMMA CAPS},
        {"gemma3_text",
         GEMMA FOLDED TWO_BASES "model.qk_layernorm=true model.seq_len_interpolation_factor=4"},
        {"qwen2_moe", EXPERTS SKIPPING "model.moe_shared_expert_intermediate_size=7 "
                                       "model.moe_shared_expert_gate=true"},
        {"olmoe",
         EXPERTS WHOLE_QK_NORM "model.kv_channels=6 model.hidden_size=36 model.clip_qkv=0.5"},
        {"glm4_moe", EXPERTS FOLDED "model.moe_router_score_function=sigmoid "
                                    "model.rotary_percent=0.5 model.add_qkv_bias=true"},
        {"deepseek_v2",
         LATENT EXPERTS "model.qk_layernorm=true model.moe_router_pre_softmax=true "
                        "model.qk_head_dim=6 model.kv_lora_rank=10 "
                        "model.moe_router_num_groups=3 model.moe_router_group_topk=2"},
        {"gpt_oss", GPT_OSS SINKS SKIPPING YARN "model.add_bias_linear=true"},
        {"gpt_oss", GPT_OSS "model.softmax_type=off-by-one"},
        {"nemotron_h", PATTERN("MM") MAMBA_SIZES "model.add_bias_linear=true "
                                                 "model.position_embedding_type=none"},
        {"nemotron_h", NEMOTRON("M-/M")},
        {"qwen3_5_text", PATTERN("G-") DELTA_NET_SIZES "model.position_embedding_type=none"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        train_tiny(cases[i][1]);
        expect_same_loss(cases[i][1], cases[i][0], 11);
    }
}

/* Importing refuses a tensor of any other shape than config.json's. */
Test(export, a_vocabulary_that_tensor_ranks_share_unevenly_keeps_its_size)
{
    for (int tied = 0; tied < 2; tied++) {
        train_tiny(text_of(TP(4) FOUR_HEADS "--ranks 4 model.ffn_hidden_size=44 "
                                            "model.vocab_size=257 "
                                            "model.share_embeddings_and_output_weights=%s",
                           tied ? "true" : "false"));
        expect_exit(0, EXPORT "saved sized");
        cr_expect_eq(json_field(scratch_text("sized/config.json"), "vocab_size"), 257);
        expect_exit(tied, "grep -q lm_head sized/model.safetensors");
        expect_exit(0, "rm -r sized");
        expect_same_loss(tied ? "tied" : "untied", "mistral", 11);
    }
}

Test(export, a_class_that_never_ties_its_head_gets_a_copy_of_the_embedding)
{
    train_tiny(NEMOTRON("M-") "model.share_embeddings_and_output_weights=true");
    expect_exit(0, EXPORT "saved hf && grep -qF '\"lm_head.weight' hf/model.safetensors");
    expect_imported_loss("tied", 11); /* Import checks that the copy is equal. */
}

Test(export, an_architecture_without_a_form_is_refused_by_key_and_value)
{
    static const char *const cases[][2] = {
        {"model.rotary_percent=0.5 model.add_bias_linear=true", "model.add_bias_linear is true"},
        {"model.softmax_scale=0.25 model.qk_layernorm=true", "model.softmax_scale is 0.25"},
        {GEMMA "model.softmax_scale=0.3", "model.softmax_scale is 0.3"},
        {SANDWICH, "model.scale_embeddings is false"},
        {TWO_BASES, "model.window_rotary_base is 7"},
        {OLMO_LIKE SKIPPING YARN, "model.window_rotary_base is 0"},
        {SINKS, "model.softmax_type is learnable"},
        {SINKS EXPERTS, "model.activation_func_clamp_value is 0"},
        {"model.normalization=LayerNorm", "model.normalization is LayerNorm"},
        {"model.gated_linear_unit=false", "model.gated_linear_unit is false"},
        {"model.position_embedding_type=none", "model.position_embedding_type is none"},
        {"model.rope_scaling=true model.rope_scaling_factor=2 model.seq_len_interpolation_factor=2",
         "model.seq_len_interpolation_factor is 2"},
        {"model.num_layers=3 'model.hybrid_layer_pattern=\"*--\"'",
         "model.hybrid_layer_pattern is *--"},
        {GPT2 FOUR_HEADS "model.num_query_groups=4", "model.num_attention_heads is 4"},
        {EXPERTS "model.no_rope_freq=2", "model.no_rope_freq is 2"},
        {"model.qk_layernorm=true model.add_bias_linear=true", "model.add_bias_linear is true"},
        {GPT2 "model.num_query_groups=2", "model.num_query_groups is 2"},
        {GPT2 WINDOW, "model.window_size is [3, 0]"},
        {EXPERTS SKIPPING, "model.window_attn_skip_freq skips layers"},
        {GPT2 "model.kv_channels=8", "model.kv_channels is 8"},
        {EXPERTS "model.moe_layer_freq=2", "model.moe_layer_freq is [1,0]"},
        {EXPERTS "model.moe_router_pre_softmax=true", "model.moe_router_pre_softmax is true"},
        {EXPERTS "model.moe_expert_capacity_factor=1.5", "model.moe_expert_capacity_factor is 1.5"},
        {EXPERTS "model.add_qkv_bias=true", "model.add_qkv_bias is true"},
        {DEEPSEEK_LIKE, "model.moe_shared_expert_intermediate_size is 6"},
        {DEEPSEEK "model.moe_router_topk=6", "model.moe_router_group_topk is 2"},
        {DEEPSEEK "model.moe_router_score_function=sqrtsoftplus", "function is sqrtsoftplus"},
        {DEEPSEEK "model.moe_layer_freq=[1,0]", "model.moe_layer_freq is [1,0]"},
        {DEEPSEEK "model.qk_layernorm=false", "model.qk_layernorm is false"},
        {NEMOTRON("MG") DELTA_NET_SIZES, "model.hybrid_layer_pattern is MG"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        train_tiny(text_of("%s train.train_iters=1", cases[i][0]));
        expect_contains(expect_exit(1, EXPORT "saved hf").err, cases[i][1]);
        cr_expect_str_eq(listing("."), "metrics.jsonl saved ");
        expect_exit(0, "rm -r saved metrics.jsonl");
    }
}

static pt_stored_tensors stored_in(const char *folder)
{
    pt_stored_tensors list = {0};
    pt_error err;
    const char *path = scratch_path(text_of("%s/model.safetensors", folder));
    assert_ok(pt_safetensors_list(&list, test_arena(), path, &err), err);
    return list;
}

Test(export, a_bf16_run_gives_its_rounded_masters_and_an_fp32_router_bias)
{
    train_tiny(DEEPSEEK BF16);
    expect_exit(0, EXPORT "saved bf16 && " EXPORT "saved fp32 --dtype=torch.Float32");
    expect_contains(scratch_text("bf16/config.json"), "\"dtype\": \"bfloat16\"");
    expect_contains(scratch_text("fp32/config.json"), "\"dtype\": \"float32\"");
    pt_stored_tensors bf16 = stored_in("bf16"), fp32 = stored_in("fp32");
    cr_assert_eq(bf16.count, fp32.count);
    int n_rounded = 0, n_biases = 0;
    for (const pt_stored_tensor *a = bf16.tensors; a < bf16.tensors + bf16.count; a++) {
        const pt_stored_tensor *b = fp32.tensors;
        while (strcmp(a->name, b->name) != 0)
            b++;
        bool is_bias = strstr(a->name, "e_score_correction_bias");
        cr_expect_eq(a->dtype, is_bias ? PT_F32 : PT_BF16, "%s", a->name);
        cr_expect_eq(a->offset_bytes % pt_dtype_bytes(a->dtype), 0, "%s", a->name);
        float got, master;
        pt_error err;
        assert_ok(pt_safetensors_read(a, 3, 1, &got, &err), err);
        assert_ok(pt_safetensors_read(b, 3, 1, &master, &err), err);
        cr_expect_eq(got, is_bias ? master : pt_bf16_to_f32(pt_f32_to_bf16(master)), "%s", a->name);
        n_rounded += got != master;
        n_biases += is_bias;
    }
    cr_expect_gt(n_rounded, bf16.count / 2);
    cr_expect_eq(n_biases, 2);
}

static void copy_model(const char *oracle)
{
    expect_exit(0, text_of("cp -r " ORACLES "/train/%s/model . && chmod -R u+w model", oracle));
}

Test(export, imported_files_come_along_and_config_json_follows_the_run)
{
    copy_model("deepseek-v3-yarn");
    expect_exit(0, "sed -i 's/_layers\": 0,/_layers\": 1, \"auto_map\": {}, \"note\": 7,/; "
                   "s/embeddings\": 256/embeddings\": 8/' model/config.json && "
                   "seq 300000 > model/tokenizer.json && echo {} > model/generation_config.json");
    train_oracle("deepseek-v3-yarn",
                 "checkpoint.pretrained_checkpoint=model dataset.byte_tokens=true");
    expect_exit(0,
                "mv model gone && " EXPORT "saved hf && cmp gone/tokenizer.json hf/tokenizer.json");
    cr_expect_str_eq(listing("hf"),
                     "config.json generation_config.json model.safetensors tokenizer.json ");
    const char *config = scratch_text("hf/config.json");
    cr_expect_eq(json_field(config, "note"), 7);
    cr_expect_eq(json_field(config, "eos_token_id"), 2);
    cr_expect_eq(json_field(config, "num_nextn_predict_layers"), 0);
    cr_expect_eq(json_field(config, "max_position_embeddings"), 16);
    cr_expect(!strstr(config, "auto_map") && !strstr(config, "bfloat16"), "%s", config);
}

Test(export, every_file_that_training_does_not_outdate_comes_along)
{
    static const char *const kept[] = {"LICENSE",
                                       ".gitattributes",
                                       "tiktoken.model",
                                       "tokenization_x.py",
                                       "tokenizer.bin",
                                       "100% \"caf\xe9\".md",
                                       "additional_chat_templates/tools.jinja",
                                       "original/params.json"};
    static const char *const left[] = {"pytorch_model.bin",
                                       "consolidated.safetensors",
                                       "pytorch_model.bin.index.json",
                                       ".env",
                                       ".git/HEAD",
                                       "original/consolidated.00.pth",
                                       "onnx/config.json",
                                       "onnx/model.onnx",
                                       "trainer_state.json"};
    copy_model("llama");
    for (int i = 0; i < PT_LENGTH(kept); i++) {
        write_text(text_of("model/%s", kept[i]), kept[i]);
        write_text(text_of("want/%s", kept[i]), kept[i]);
    }
    for (int i = 0; i < PT_LENGTH(left); i++)
        write_text(text_of("model/%s", left[i]), "");
    expect_exit(0, "touch model/empty want/empty && ln -s ../want/LICENSE model/link && "
                   "cp want/LICENSE want/link && seq 999 >model/corpus.txt");

    /* The second start has them only from the first one's checkpoint. */
    const char *settings = "checkpoint.pretrained_checkpoint=model dataset.byte_tokens=true "
                           "dataset.data_path=model/corpus.txt logger.metrics_path=model/metrics";
    train_oracle("llama", text_of("%s train.exit_interval=1", settings));
    expect_exit(0, "rm model/LICENSE");
    train_oracle("llama", settings);
    expect_exit(0, EXPORT "saved hf && rm hf/config.json hf/model.safetensors && diff -r want hf");
}

Test(export, a_file_too_large_to_carry_is_named)
{
    copy_model("llama");
    expect_exit(0, "truncate -s 300M model/video.mp4 && touch model/LICENSE");
    outcome got = expect_exit(0, PTRAIN " run " ORACLES "/train/llama/config.yaml" TINY_DATA SAVE
                                        "checkpoint.pretrained_checkpoint=model --device cpu");
    expect_contains(got.err, "lack 1 of the model's files, such as \"model/video.mp4\"");
    expect_exit(0, EXPORT "saved hf");
    cr_expect_str_eq(listing("hf"), "LICENSE config.json model.safetensors ");
}

/* Each replaces the imported model's member of that name. */
#define MEMBERS                                                                                    \
    "\"hidden_act\": \"swish\", \"sliding_window\": 3, \"use_sliding_window\": false, "            \
    "\"transformers_version\": \"4.51.0\", \"auto_map\": {\"AutoConfig\": \"code.Config\"}, "      \
    "\"id2label\": {\"0\": \"Yes\"}, \"rope_scaling\": null, \"rope_parameters\": "                \
    "{\"rope_type\": "                                                                             \
    "\"yarn\", \"factor\": 4.0, \"original_max_position_embeddings\": 8, \"attn_factor\": 0.878}"

Test(export, config_json_keeps_every_member_that_training_does_not_outdate)
{
    copy_model("qwen2");
    char *text = read_file(scratch_path("model/config.json"), NULL);
    *strrchr(text, '}') = '\0';
    write_text("model/config.json", text_of("%s, " MEMBERS ", \"odd\": [NaN, -Infinity, "
                                            "1000000000000000019884624838656, \"NaN\"]}",
                                            text));
    write_text("model/code.py", "");
    train_oracle("qwen2", "checkpoint.pretrained_checkpoint=model");
    expect_exit(0, EXPORT "saved hf");

    json_error_t fault;
    const char *before = scratch_text("model/config.json"), *after = scratch_text("hf/config.json");
    json_t *imported = pt_json_parse(before, strlen(before), 0, &fault), *value;
    json_t *exported = pt_json_parse(after, strlen(after), 0, &fault);
    const char *name;
    cr_assert_gt(json_object_size(imported), 20);
    json_object_foreach (imported, name, value)
        cr_expect(json_equal(value, json_object_get(exported, name)) || strstr(name, "dtype"),
                  "%s: %s", name, after);
    expect_contains(after,
                    " NaN,\n    -Infinity,\n    1000000000000000019884624838656,\n    \"NaN\"");
    json_decref(imported);
    json_decref(exported);
}

Test(export, a_fine_tunes_rotation_and_length_replace_the_imported_ones)
{
    train_oracle("mistral", "checkpoint.save=first");
    expect_exit(0, EXPORT "first kept");
    cr_expect_eq(json_field(scratch_text("kept/config.json"), "sliding_window"), 12);
    train_tiny(FOUR_HEADS
               "model.num_layers=3 model.hidden_size=24 model.ffn_hidden_size=37 "
               "model.kv_channels=6 model.vocab_size=258 model.layernorm_epsilon=1e-6 "
               "checkpoint.pretrained_checkpoint=first model.seq_length=80 "
               "model.window_size=null model.rotary_base=50 model.seq_len_interpolation_factor=2");
    expect_same_loss("fine-tuned", "mistral", 80);
}

Test(export, a_fine_tunes_layers_without_rope_replace_the_imported_ones)
{
    train_oracle("smollm3", "checkpoint.save=first");
    train_tiny(FOUR_HEADS "model.num_layers=4 model.hidden_size=32 model.ffn_hidden_size=48 "
                          "model.layernorm_epsilon=1e-6 model.rotary_base=100 "
                          "model.share_embeddings_and_output_weights=true "
                          "checkpoint.pretrained_checkpoint=first model.no_rope_freq=[1,0,0,0]");
    expect_same_loss("fine-tuned", "smollm3", 11);
}

static const char *update_folder(int update)
{
    return shell("ls -d saved/*%d | tr -d '\\n'", update).out;
}

/* Changes the last byte of the update's largest file, and returns that file's name. */
static const char *damage(int update)
{
    const char *name =
        shell("ls -S %s/*.safetensors | head -1 | tr -d '\\n'", update_folder(update)).out;
    size_t bytes;
    char *data = read_file(scratch_path(name), &bytes);
    data[bytes - 1] ^= 1;
    write_bytes(name, data, bytes);
    return name;
}

Test(export, an_older_checkpoint_does_not_stand_in_for_a_damaged_one)
{
    train_tiny("checkpoint.save_interval=1");
    expect_contains(expect_exit(0, EXPORT "saved newest").out, "update 2 ");
    expect_exit(0, text_of(EXPORT "%s/ first", update_folder(1)));
    expect_exit(1, "cmp first/model.safetensors newest/model.safetensors");

    const char *file = damage(2);
    expect_contains(expect_exit(1, text_of(EXPORT "%s hf", update_folder(2))).err, file);
    outcome got = expect_exit(1, EXPORT "saved hf");
    expect_contains(got.err, file);
    expect_contains(got.err, "name \"saved/iter_0000001\"");
    cr_expect_str_eq(listing("."), "first metrics.jsonl newest saved ");
}

Test(export, a_newer_format_is_not_passed_over)
{
    train_tiny("checkpoint.save_interval=1");
    expect_exit(0, text_of("sed -i 's/version\": *[0-9]*/version\": 99/' %s/manifest.json",
                           update_folder(2)));
    expect_contains(expect_exit(1, EXPORT "saved hf").err, "version 99");
    cr_expect_str_eq(listing("."), "metrics.jsonl saved ");
}

Test(export, the_output_is_new_or_empty)
{
    train_tiny("checkpoint.save='lr=1 run'");
    expect_exit(0, "mkdir empty target full && ln -s target link && touch file full/.hidden");
    expect_exit(0, EXPORT "'lr=1 run/' 'a b=c/' && " EXPORT "'lr=1 run' empty// && " EXPORT
                          "'lr=1 run' link && diff -r 'a b=c' empty && diff -r empty target");
    cr_expect_str_eq(listing("empty"), "config.json model.safetensors ");
    static const char *const refused[] = {"full", "file", "empty", "absent/hf"};
    for (int i = 0; i < PT_LENGTH(refused); i++)
        expect_contains(expect_exit(1, text_of(EXPORT "'lr=1 run' %s", refused[i])).err,
                        refused[i]);
    expect_contains(expect_exit(1, "mkdir here && cd here && " EXPORT "'../lr=1 run' .").err,
                    "a folder within it");
    cr_expect_str_eq(listing("full"), ".hidden ");
    expect_contains(expect_exit(1, EXPORT "absent hf").err, "no checkpoint in \"absent\"");
    expect_contains(expect_exit(1, EXPORT "empty hf").err, "empty");
}

Test(export, a_write_that_fails_leaves_nothing)
{
    train_tiny("");
    expect_contains(expect_exit(3, "ulimit -f 40 && " EXPORT "saved hf").err, "model.safetensors");
    cr_expect_str_eq(listing("."), "metrics.jsonl saved ");
}

Test(export, a_wrong_command_line_is_status_2)
{
    static const char *const lines[] = {
        "", "saved", "saved ''", "a b c", "a b --dtype fp16", "a b --ranks 2"};
    for (int i = 0; i < PT_LENGTH(lines); i++)
        expect_contains(expect_exit(2, text_of(EXPORT "%s", lines[i])).err, "--help");
}

/* Their matrices take up to 12 MiB, and pass in several tiles, transposed or reordered. */
Test(export, memory_does_not_grow_with_the_model)
{
    static const char *const cases[][2] = {
        {"gpt2", GPT2 "model.hidden_size=360 model.kv_channels=60 model.ffn_hidden_size=8300"},
        {"llama",
         FOLDED "model.hidden_size=8300 model.kv_channels=128 model.num_query_groups=1 "
                "model.num_attention_heads=1 model.share_embeddings_and_output_weights=true"},
    };
    train_tiny("");
    int64_t small = expect_exit(0, EXPORT "saved hf && rm -r saved hf").peak_bytes;
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        train_tiny(
            text_of("%s model.num_layers=1 model.init_method_std=0.02 train.train_iters=1 "
                    "train.global_batch_size=4 optimizer.lr=1e-3 checkpoint.save_optim=false",
                    cases[i][1]));
        cr_expect_lt(expect_exit(0, EXPORT "saved large && rm -r large").peak_bytes - small,
                     8 << 20);
        expect_same_loss(cases[i][1], cases[i][0], 11);
    }
}

Test(export, shards_and_their_index_hold_the_same_model)
{
    train_tiny(GPT2);
    pt_reader reader;
    pt_error err;
    pt_hf_export job = {.destination = scratch_path("hf"), .dtype = PT_F32, .shard_bytes = 20000};
    assert_ok(pt_reader_open(&reader, scratch_path(update_folder(2)), &err), err);
    assert_ok(pt_hf_export_write(&job, &reader, &err), err);

    pt_stored_tensors list = {0};
    assert_ok(pt_hf_folder_list(&list, test_arena(), job.destination, &err), err);
    int64_t bytes = 0;
    for (const pt_stored_tensor *t = list.tensors; t < list.tensors + list.count; t++) {
        bytes += t->bytes;
        cr_expect(t->file_bytes < pt_max(job.shard_bytes, t->bytes) + 2000, "%s", t->path);
    }
    expect_contains(listing("hf"), "model-00001-of-00005.safetensors");
    cr_expect_eq(json_field(scratch_text("hf/model.safetensors.index.json"), "metadata.total_size"),
                 bytes);

    /* As if it had been filled after it was found empty. */
    cr_expect_eq(pt_hf_export_write(&job, &reader, &err), PT_ERR_RUN);
    cr_expect_str_eq(listing("."), "hf metrics.jsonl saved ");
    pt_reader_close(&reader);
    expect_imported_loss("shards", 11);
}
