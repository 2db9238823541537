/* Megatron-Bridge's saved files: their Python objects, classes and nesting, and what is refused. */
#include <stdlib.h>

#include "base/count.h"
#include "config/loading.h"
#include "config/yaml/tree.h"

#define NAMED(name) "{_call_: false, _target_: " name "}"
#define ENUM(class, rest)                                                                          \
    "{_call_: true, _target_: megatron.core.transformer.enums." class ", " rest "}"
#define NORMAL(rest) "{_args_: [], _partial_: true, _target_: torch.nn.init.normal_, " rest "}"
#define CLASS(name) "_target_: megatron.bridge.models." name
#define SIZES                                                                                      \
    ", ffn_hidden_size: 64, num_query_groups: 4, rotary_base: 1e4, layernorm_epsilon: 1e-5, "      \
    "share_embeddings_and_output_weights: true, init_method_std: 0.02"
#define PLAIN_LAYERS                                                                               \
    "model.normalization=RMSNorm model.add_bias_linear=false model.hidden_dropout=0 "              \
    "model.attention_dropout=0 "
#define LLAMA                                                                                      \
    PLAIN_LAYERS "model.activation_func=silu model.gated_linear_unit=true "                        \
                 "model.position_embedding_type=rope "
#define UNTIED "model.share_embeddings_and_output_weights=false "

static loaded load_model(const char *keys, const char *overrides)
{
    return load_yaml(text_of("model: {%s}", keys), overrides);
}

Test(saved_files, each_form_means_what_plain_keys_do_and_gets_no_finding)
{
    /* clang-format off */
    static const char *const pairs[][2] = {
        {"activation_func: " NAMED("torch.nn.functional.silu"), "model.activation_func=silu"},
        {"activation_func: " NAMED("torch._C._nn.gelu"), ""},
        {"activation_func: " NAMED("megatron.core.activations.squared_relu"), "model.activation_func=squared_relu"},
        {"use_te_activation_func: true", "model.activation_func=fast_gelu"},
        {"bf16: true, params_dtype: " NAMED("torch.bfloat16"), "model.bf16=true"},
        {"attention_backend: " ENUM("AttnBackend", "_args_: [3]"), "model.attention_backend=unfused"},
        {"attention_backend: " ENUM("AttnBackend", "_args_: [4], _name_: local"), "model.attention_backend=local"},
        {"use_te_rng_tracker: true, cuda_graph_impl: transformer_engine, cuda_graph_scope: ["
         ENUM("CudaGraphScope", "_args_: [3]") "]",
         "model.cuda_graph_impl=transformer_engine model.cuda_graph_modules=mlp"},
        {"init_method: " NORMAL("mean: 0.0, std: 0.5") ", output_layer_init_method: " NORMAL("std: 0.25"),
         "model.init_method_std=0.5"},
        {"embedding_init_method: " NORMAL("std: 1"), "model.embedding_init_method_std=1"},
        {"transformer_layer_spec: {_partial_: true, _args_: [], use_transformer_engine: true, "
         "_target_: megatron.core.models.gpt.gpt_layer_specs.get_gpt_decoder_block_spec}", ""},
        {"timers: {_call_: true, _target_: megatron.core.timers.Timers}", ""},
        {"vocab_size: 130, should_pad_vocab: true", "model.vocab_size=256"},
        {CLASS("gpt_provider.GPTModelProvider"), ""},
        {CLASS("Llama3ModelProvider8B") SIZES, LLAMA},
        {CLASS("Llama31ModelProvider") SIZES ", scale_factor: 32",
         LLAMA "model.rope_scaling=true model.rope_scaling_factor=32"},
        {CLASS("Qwen2ModelProvider") SIZES ", hidden_dropout: 0.5", LLAMA "model.add_qkv_bias=true model.hidden_dropout=0.5"},
        {CLASS("HybridModelProvider") ", hybrid_layer_pattern: '*-'",
         PLAIN_LAYERS UNTIED "model.position_embedding_type=none model.hybrid_layer_pattern=*-"},
        {CLASS("GPTModelConfig") ", _builder_: megatron.training.models.gpt.GPTModelBuilder, transformer: {"
         CLASS("MLATransformerConfig") ", activation_func: gelu, num_layers: 3}, seq_length: '${model.transformer.num_layers}'",
         UNTIED "model.rope_scaling_factor=8 model.multi_latent_attention=true model.normalization=RMSNorm model.num_layers=3 model.seq_length=3"},
    };
    /* clang-format on */
    for (int i = 0; i < PT_LENGTH(pairs); i++) {
        loaded result = load_model(pairs[i][0], "");
        expect_findings(result, "", "");
        expect_same(result, pairs[i][1]);
    }
    expect_same(load("dataset.blend=[[a],null] dataset.data_path=null"), "dataset.data_path=a");
    expect_same(load("dataset.blend=[[a],[1.0]]"), "dataset.data_path=a");
    expect_same(load("model.vocab_size=500 tokenizer.vocab_size=9 "
                     "tokenizer.use_tokenizer_vocab_size=true"),
                "model.vocab_size=128");
}

Test(saved_files, no_unknown_python_passes_in_silence)
{
    /* clang-format off */
    static const char *const cases[][3] = {
        {CLASS("gemma.Gemma4ModelProvider") ", rope_local_base: 1", "python-class", "model._target_=null"},
        {"_target_: mine.GPTModelProvider", "python-class", "mine."},
        {"_builder_: megatron.mine.Builder", "python-class", "model._builder_"},
        {"transformer: {" CLASS("HeterogeneousTransformerConfig") "}", "python-class", "Hetero"},
        {CLASS("MambaModelProvider"), "python-class", "needs a pattern"},
        {CLASS("Llama3ModelProvider8B"), "class-defaults", "model.rotary_base"},
        {"activation_func: " NAMED("mine.silu"), "bad-value", "mine.silu"},
        {"activation_func: {_partial_: true, _target_: torch._C._nn.gelu, approximate: tanh}", "bad-value", "tanh"},
        {"attention_backend: " ENUM("AttnBackend", "_args_: [6]"), "bad-value", "[6]"},
        {"init_method: " NAMED("torch.nn.init.xavier_uniform_"), "bad-value", "xavier"},
        {"init_method: " NORMAL("mean: 1, std: 1"), "bad-value", "mean: 1"},
        {"transformer_layer_spec: " NAMED("mine.default_layer_spec"), "unsupported", "mine."},
        {"transformer_layer_spec: {_partial_: true, _target_: megatron.get_gpt_decoder_block_spec, qk_l2_norm: true}",
         "unsupported", "qk_l2_norm"},
        {"pre_wrap_hooks: [" NAMED("mine.freeze") "]", "unsupported", "freeze"},
        {"transformer: 3", "bad-value", "a section"},
    };
    /* clang-format on */
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load_model(cases[i][0], ""), cases[i][1], cases[i][2]);
    expect_findings(load("optimizer_config_override_provider._target_=mine.Groups"), "python-class",
                    "Groups");
    expect_findings(load_model("_target_: mine.Model", "model._target_=null"), "", "");
}

Test(saved_files, a_later_value_wins_in_any_spelling_and_a_loser_in_one_file_is_reported)
{
    const char *nested = "transformer: {num_layers: 4, activation_func: " NAMED("F.relu") "}";
    expect_same(load_model(nested, "model.num_layers=3 model.activation_func=gelu"),
                "model.num_layers=3");
    expect_same(load("model.transformer.num_layers=3"), "model.num_layers=3");
    expect_same(load_yaml("dataset: {seq_length: 8}", "dataset.sequence_length=4"),
                "dataset.seq_length=4");

    loaded twice = load_model("transformer: {num_layers: 4}, num_layers: 3", "");
    expect_findings(twice, "overwritten", "written as 3, but model.transformer makes it 4");
    expect_same(twice, "model.num_layers=4");
    loaded stale = load_model(
        "init_method: " NORMAL("std: 1") ", output_layer_init_method: " NORMAL("std: 0.5"),
        "model.init_method_std=2");
    expect_findings(stale, "overwritten", "model.init_method_std makes it 1");
    expect_same(stale, "model.init_method_std=2");
    expect_findings(
        load_yaml("dataset: {mock: null, blend: [[z], null], data_path: base.yaml}", ""),
        "overwritten", "dataset.blend is written as z");
}

Test(saved_files, older_versions_save_other_names_and_defaults)
{
    loaded older = load("optimizer.muon_use_nesterov=false model.cpu_offloading_weights=true");
    expect_findings(older, "", "");
    expect_same(load("optimizer.optimizer=muon optimizer.muon_use_nesterov=true"),
                "optimizer.optimizer=muon optimizer.muon_nesterov=true");
}

Test(saved_files, an_inert_key_may_hold_any_number_of_keys_and_a_tuple_is_a_list)
{
    const char *many = "";
    for (int i = 0; i < PT_MAX_KEYS + 50; i++)
        many = text_of("%sk%d: 1, ", many, i);
    expect_findings(load_model(text_of("generation_config: {%s}", many), ""), "", "");
    expect_same(load_model("window_size: !!python/tuple [3, 0]", ""), "model.window_size=[3,0]");
}

Test(saved_files, keep_the_signal_handler_on_unless_it_is_turned_off_by_hand)
{
    const char *saved = "train: {_target_: megatron.TrainingConfig, exit_signal_handler: false, "
                        "exit_signal: {_target_: signal.Signals, _args_: [15], _call_: true}}";
    cr_expect(accepted(load_yaml(saved, ""))->train.exit_signal_handler);
    cr_expect(
        !accepted(load_yaml(saved, "train.exit_signal_handler=no"))->train.exit_signal_handler);
    cr_expect(
        !accepted(load_yaml("train: {exit_signal_handler: no}", ""))->train.exit_signal_handler);
}

Test(saved_files, their_neighbours_are_named_for_what_they_are)
{
    static const char *const cases[][3] = {
        {"iter_0000005/train_state.pt", "PK\3\4", "state that PyTorch saved"},
        {"iter_0000005/metadata.json",
         "{\"sharded_backend\": \"torch_dist\", \"common_backend\": 1}",
         "the index of one of Megatron's checkpoints"},
        {"config.json", "{\"model_type\": \"llama\", \"vocab_size\": 9}",
         "Hugging Face config.json"},
        {"args.yaml", "{num_layers: 2, micro_batch_size: 1, encoder_seq_length: 8}",
         "Megatron-LM's"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load_with((pt_config_request){0}, write_text(cases[i][0], cases[i][1]), ""),
                        "yaml", cases[i][2]);
    write_text("iter_0000005/run_config.yaml", "");
    expect_findings(load_with((pt_config_request){0}, "iter_0000005", ""), "yaml",
                    "Name iter_0000005/run_config.yaml");
}

Test(saved_files, services_that_ptrain_lacks_share_one_warning_even_for_megatron)
{
    const char *services =
        "profiling.use_nsys_profiler=true profiling.profile_ranks=[0] ft.enable_ft_package=true "
        "logger.wandb_project=logs dist.enable_megatron_core_experimental=true "
        "rerun_state_machine.rerun_mode=validate_results";
    loaded result = load_with((pt_config_request){.megatron = true}, NULL, services);
    expect_findings(result, "ignored", "logger.wandb_project");
    cr_expect_eq(result.findings.items->n_keys, 5);
    expect_same(result, "");
    expect_findings(load("profiling._target_=any.Class profiling.use_nsys_profiler=false"), "", "");
}

Test(saved_files, megatrons_unreadable_checkpoints_are_refused_once_with_the_way_round)
{
    write_text("unfinished/iter_0000005/common.pt", "");
    write_text("legacy/iter_0000005/mp_rank_00/model_optim_rng.pt", "");
    write_text("zarr/common.pt", "");
    write_text("zarr/metadata.json", "{\"sharded_backend\": \"zarr\"}");
    write_text("tracked/latest_checkpointed_iteration.txt", "5\r\n");
    static const char *const cases[][2] = {
        {"checkpoint.pretrained_checkpoint=unfinished", "has no metadata.json"},
        {"checkpoint.pretrained_checkpoint=legacy/iter_0000005", "legacy torch format"},
        {"checkpoint.load=zarr", "--ckpt-format torch_dist"},
        {"checkpoint.load=tracked", "tracked/iter_0000005 does not exist"},
        {"checkpoint.load=legacy checkpoint.save=legacy", "give checkpoint.save a new one"},
        {"checkpoint.save=tracked", "name the folder in checkpoint.load"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(cases[i][0]), "megatron-checkpoint", cases[i][1]);
}

Test(saved_files, the_environments_connection_count_wins_over_the_files)
{
    const char *one = "ddp.use_megatron_fsdp=true env_vars.CUDA_DEVICE_MAX_CONNECTIONS=1";
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "8", true);
    expect_findings(load(one), "", "");
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", true);
    expect_findings(load("ddp.use_megatron_fsdp=true"), "v1-order", "CONNECTIONS=1");
    expect_findings(load(""), "", "");
}
