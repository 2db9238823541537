/* The printed configuration reads back to itself. */
#include <stdlib.h>
#include <unistd.h>

#include "base/count.h"
#include "config/loading.h"
#include "support/reprint.h"

static pt_printed_config reprint(const char *yaml)
{
    const char *files[] = {SOURCE_ROOT "/tests/tiny.yaml", write_text("user.yaml", yaml)};
    return expect_reads_back((pt_config_request){files, .n_files = 2}, yaml);
}

Test(printing, shows_what_was_resolved_in_words_that_read_back)
{
    static const char *const cases[][2] = {
        {"", "  embedding_init_method_std: 0.2\n"},
        {"", "  layernorm_epsilon: 1.0e-05\n"},
        {"mixed_precision: bf16_with_mxfp8_mixed", "  fp8_recipe: mxfp8\n"},
        {"mixed_precision: {bf16: true, fp8: e4m3, fp8_param: yes, fp8_param_gather: no}",
         "  fp8_param: false\n"},
        {"ddp: {use_custom_fsdp: true, megatron_fsdp_version: 2}",
         "  data_parallel_sharding_strategy: optim_grads_params\n"},
        {"model: {position_embedding_type: yarn, yarn_rotary_scaling_factor: 4}", "_type: yarn\n"},
        {"model: {multi_latent_attention: true, q_lora_rank: null}", "  q_lora_rank: null\n"},
        {"model: {num_layers: null, hybrid_override_pattern: '*|-*-', "
         "pipeline_model_parallel_size: 2}",
         "  num_layers: 4\n"},
        {"model: {num_moe_experts: 4, moe_layer_freq: '[0]+[1]'}", "freq: '[0]+[1]'\n"},
        {"train: {train_iters: null, train_samples: 48, exit_signal: "
         "{_target_: signal.Signals, _args_: [1]}}",
         "  exit_signal: SIGHUP\n"},
        {"optimizer: {param_groups: [{match: '*.weight', lr_mult: '${optimizer.clip_grad}'}]}",
         "  - match: '*.weight'\n    lr_mult: 0.5\n"},
        {"checkpoint: {save: '007', load: 'null', ckpt_format: torch_dist}",
         "format: torch_dist\n"},
        {"checkpoint: {save: null, save_interval: 1}", "  save: null\n"},
        {"dataset: {blend: [[a, b], [3, 1]]}", "  blend:\n  - [a, b]\n  - [3, 1]\n"},
        {"dataset: {data_path: '12'}", "  data_path: \"12\"\n"},
        {"dataset: {blend_per_split: [[[a], null], null, null]}", "  - - [a]\n"},
        {"train: {iterations_to_skip: [2, 4-5]}", "  iterations_to_skip: [2, 4-5]\n"},
        {"model: {window_size: [3, 0], window_attn_skip_freq: 2}", "  window_size: [3, 0]\n"},
        {"checkpoint: {pretrained_checkpoint: elsewhere}", "  clip_grad: 0.5\ncheckpoint:"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_contains(reprint(cases[i][0]).yaml, cases[i][1]);
}

Test(printing, an_override_by_an_older_name_still_wins)
{
    const char *files[] = {SOURCE_ROOT "/tests/tiny.yaml"}, *word = "dataset.sequence_length=5";
    pt_config_request request = {files, 1, &word, 1, .yaml = "dataset: {seq_length: 7}"};
    expect_contains(expect_reads_back(request, word).yaml, "  seq_length: 5\n");
}

Test(printing, a_text_keeps_every_character)
{
    const char *text = " ${a} \\${b} \\\\${ $${\t\"'#: \r\n\x1b[0m \xc2\x85\xe2\x80\xa8 é \\";
    setenv("ODD", text, true);
    pt_printed_config got = reprint("env_vars: {A: '${oc.env:ODD}', B: '', C: '~'}\n"
                                    "checkpoint: {save: '${oc.env:ODD}'}");
    cr_expect_null(strpbrk(got.yaml, "\x1b\r\t"));
    const pt_config *again =
        pt_config_load(test_arena(), &(pt_config_request){.yaml = got.yaml}, &(pt_findings){0});
    cr_assert_eq(again->cluster.n_env_vars, 3);
    cr_expect_str_eq(again->checkpoint.save, text);
    cr_expect_str_eq(again->cluster.env_vars[0].value, text);
    cr_expect_str_eq(again->cluster.env_vars[2].value, "~");
}

Test(printing, an_imported_architecture_is_written_out)
{
    static const char *const models[] = {"gpt2", "llama3", "qwen3-moe-yarn", "deepseek-v3-yarn"};
    for (int i = 0; i < PT_LENGTH(models); i++) {
        cr_assert_eq(chdir(text_of(SOURCE_ROOT "/tests/oracles/train/%s", models[i])), 0);
        pt_config_request request = {(const char *[]){"config.yaml"}, .n_files = 1};
        expect_contains(expect_reads_back(request, models[i]).yaml, "  hidden_size: ");
    }
}
