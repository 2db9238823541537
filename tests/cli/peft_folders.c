/* Adapters leave merged or as a PEFT folder, and come back from one. scripts/check-adapters has
 * PEFT itself read and write such folders. */
#include "base/count.h"
#include "base/safetensors.h"
#include "cli/adapter_runs.h"

#define TRAIN ON_BASE LORA " checkpoint.save=saved" STOP(1)
#define FROM_FOLDER " peft.adapter_path=peft "
#define VALIDATE_FOLDER PTRAIN " validate base.yaml" TINY_DATA FROM_FOLDER

static void export_adapters(const char *oracle, const char *settings)
{
    copy_base(oracle);
    expect_exit(0, text_of("rm -rf hf peft && " TRAIN "%s && " EXPORT "saved hf && " EXPORT
                           "saved peft --adapter",
                           settings));
}

/* Sets members of the folder's adapter_config.json, as it was exported, from JSON in single quotes.
 * Without our own file, the folder is then like any other tool's. */
static void rewrite_config(const char *members)
{
    expect_exit(0, "rm -f peft/ptrain_adapter.json; cp -n peft/adapter_config.json exported.json");
    char *text = text_of("{%s}", members);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_t *config = json_load_file(scratch_path("exported.json"), 0, NULL);
    cr_assert_eq(json_object_update_new(config, json_loads(text, 0, NULL)), 0, "%s", text);
    json_dump_file(config, scratch_path("peft/adapter_config.json"), 0);
    json_decref(config);
}

Test(peft_folders, both_exports_keep_the_loss_and_the_adapters_come_back_exactly)
{
    static const char *const cases[][3] = {
        {"llama", "peft.use_rslora=true", TP(2) FSDP2},
        {"gpt2", "'peft.target_modules=[linear_q,linear_v,output_layer]'", TP(2) PP(2)},
        {"mixtral", "peft.canonical=true peft.dropout=0.1", EP(2) ETP(2) TP(2)},
        {"qwen3-moe", "peft.experts_shared_outer_loras=true peft.normalize_moe_lora=true", EP(4)},
        {"deepseek-v3", "peft.share_expert_adapters=false 'peft.target_modules=[\"*\"]'",
         EP(2) FSDP2},
        {"../families/qwen3_next", "peft.canonical=true", CP(2) PP(2)},
        {"../families/qwen3_5_text", "", TP(2) FSDP2},
        {"../families/nemotron_h", "", TP(2) SP PP(2)},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        export_adapters(cases[i][0], cases[i][1]);
        double want = first_loss(text_of(LORA FROM_SAVED "%s peft.dropout=0", cases[i][1]));
        expect_loss("checkpoint.pretrained_checkpoint=hf", want);
        expect_loss(FROM_FOLDER "peft.dropout=0", want);
        expect_exit(0, text_of(ON_BASE FROM_FOLDER STOP(1) "optimizer.lr=0 checkpoint.save=again "
                                                           "--ranks 4 %s && " EXPORT
                                                           "again back --adapter && "
                                                           "diff -r peft back && rm -r again back",
                               cases[i][2]));
    }
}

Test(peft_folders, adapters_on_a_checkpoint_follow_the_reordered_rows_of_its_export)
{
    copy_base("llama");
    const char *job = QUICK "model.rotary_interleaved=true model.seq_length=8 dataset.split=1,0,0 "
                            "dataset.shuffle=false train.global_batch_size=4" STOP(1);
    expect_exit(0, text_of("%s checkpoint.save=whole && %s" LORA SAVES
                           "checkpoint.pretrained_checkpoint=whole && rm -r base && " EXPORT
                           "whole base && " EXPORT "saved hf && " EXPORT "saved peft --adapter",
                           job, job));
    double want = first_loss("checkpoint.pretrained_checkpoint=hf");
    expect_loss(FROM_FOLDER, want);
    expect_exit(0, text_of("%s checkpoint.pretrained_checkpoint=whole" FROM_FOLDER, job));
    cr_expect_float_eq(metric("loss").values[0] / want, 1, 1e-6);
}

Test(peft_folders, stacked_experts_have_pefts_names_and_shapes)
{
    export_adapters("mixtral", "");
    const char *config = read_file(scratch_path("base/config.json"), NULL);
    double experts = json_field(config, "num_local_experts");
    pt_stored_tensors list = {0};
    pt_error err;
    assert_ok(pt_safetensors_list(&list, test_arena(),
                                  scratch_path("peft/adapter_model.safetensors"), &err),
              err);
    /* Four projections of attention come first. */
    const pt_stored_tensor *gate_up = &list.tensors[8], *down = &list.tensors[11];
    cr_expect_str_eq(gate_up->name,
                     "base_model.model.model.layers.0.mlp.experts.base_layer.lora_A.weight");
    cr_expect_str_eq(down->name, "base_model.model.model.layers.0.mlp.experts.lora_B.weight");
    cr_expect(gate_up->shape[0] == 4 * experts && down->shape[1] == 4 * experts);
    cr_expect_eq(gate_up->shape[1], json_field(config, "hidden_size"));
    expect_contains(read_file(scratch_path("peft/adapter_config.json"), NULL),
                    "\"mlp.experts.gate_up_proj\"");
    cr_expect_str_eq(names_in("peft"),
                     "adapter_config.json adapter_model.safetensors ptrain_adapter.json");
}

Test(peft_folders, the_rank_that_peft_doubles_for_stacked_gate_and_up_is_taken)
{
    export_adapters("mixtral", "peft.double_expert_fc1_rank=true peft.use_rslora=true");
    double want = first_loss("checkpoint.pretrained_checkpoint=hf");
    expect_loss(FROM_FOLDER, want);
    rewrite_config("'rank_pattern': {'.*\\\\.gate_up_proj': 8}, "
                   "'alpha_pattern': {'.*\\\\.gate_up_proj': 12}");
    expect_loss(FROM_FOLDER EP(2) ON_TWO, want);
    rewrite_config("'alpha_pattern': {}");
    expect_refusal(VALIDATE_FOLDER, "alpha_pattern");
}

Test(peft_folders, targets_are_read_however_peft_spells_them)
{
    export_adapters("llama", "'peft.target_modules=[decoder.layers.1.*]'");
    double want = first_loss("checkpoint.pretrained_checkpoint=hf");
    static const char *const spellings[] = {
        "'an_option_of_the_future': null, 'another': false",
        "'target_modules': '^(?!.*\\\\.[023]\\\\.).*\\\\d+\\\\.\\\\w+\\\\.\\\\w+_proj'",
        "'target_modules': 'all-linear', 'exclude_modules': '.*[023].*'",
        ("'target_modules': ['q_proj', 'k_proj', 'v_proj', 'o_proj', 'gate_proj', 'mlp.up_proj', "
         "'down_proj', 'no_such_proj'], 'layers_to_transform': 1, 'layers_pattern': 'layers'"),
        "'lora_alpha': 3, 'use_rslora': true, 'rank_pattern': {'q_proj': 4}",
    };
    for (int i = 0; i < PT_LENGTH(spellings); i++) {
        rewrite_config(spellings[i]);
        expect_loss(FROM_FOLDER, want);
    }
    expect_exit(0, "sed -i '1s/^/\\xef\\xbb\\xbf/; s/, /,\\r\\n/g' peft/adapter_config.json");
    expect_loss(FROM_FOLDER "peft.dim=4 'peft.target_modules=[decoder.layers.1.*]'", want);
}

Test(peft_folders, what_ptrain_lacks_or_cannot_match_is_refused_by_name)
{
    export_adapters("llama", "'peft.target_modules=[linear_qkv]'");
    static const char *const cases[][2] = {
        {"'use_dora': true", "use_dora is true"},
        {"'an_option_of_the_future': 2", "an_option_of_the_future is 2"},
        {"'modules_to_save': ['lm_head']", "modules_to_save is"},
        {"'bias': 'all'", "bias is all"},
        {"'peft_type': 'IA3'", "peft_type is IA3"},
        {"'init_lora_weights': 'pissa'", "init_lora_weights is pissa"},
        {"'rank_pattern': {'v_proj': 8}", "rank_pattern"},
        {"'alpha_pattern': {'layers.2.*': 8}", "alpha_pattern"},
        {"'r': 0", "r is 0"},
        {"'r': 5", "has shape [4, "},
        {"'target_modules': ['q_proj', 'v_proj']", "k_proj.lora_A.weight\" of shape [4, "},
        {"'target_modules': 'all-linear'", "o_proj.lora_A.weight\" of shape [4, "},
        {"'target_modules': ['c_attn']", "name no linear layer"},
        {"'target_modules': '(q_proj'", "regular expression"},
        {"'target_modules': '(.*)*(.*)*\\\\d\\\\d'", "regular expression"},
        {"'target_modules': [1]", "must be a text or a list of texts"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        rewrite_config(cases[i][0]);
        expect_refusal(VALIDATE_FOLDER, cases[i][1]);
    }
    rewrite_config("");
    expect_refusal(VALIDATE_FOLDER "peft.dim=8", "peft.dim is 8, but peft/adapter_config.json");
    expect_refusal(VALIDATE_FOLDER "peft.use_rslora=true", "peft.use_rslora is true, but");
    expect_refusal(VALIDATE_FOLDER "peft.target_modules=[linear_q]", "Remove peft.target_modules");
    expect_refusal(ON_BASE "checkpoint.pretrained_checkpoint=peft", "in peft.adapter_path");
    expect_refusal(ON_BASE "peft.adapter_path=base", "base has no adapter_config.json");
    expect_refusal("truncate -s -4 peft/*.safetensors && " VALIDATE_FOLDER, "is truncated");
}

Test(peft_folders, factors_that_differ_are_never_taken_for_one)
{
    export_adapters("llama", "'peft.target_modules=[linear_q,linear_k,linear_v]'");
    expect_refusal(ON_BASE FROM_FOLDER "peft.target_modules=[linear_qkv]" ON_TWO,
                   "has values of its own");
    export_adapters("mixtral", "peft.share_expert_adapters=false");
    expect_refusal(ON_BASE FROM_FOLDER "peft.share_expert_adapters=true", "has values of its own");
}

Test(peft_folders, a_run_resumes_after_its_folder_has_gone_and_refuses_another)
{
    export_adapters("llama", "peft.use_rslora=true");
    const char *job = ON_BASE FROM_FOLDER "checkpoint.save=second" STOP(1);
    expect_exit(0, text_of("rm peft/ptrain_adapter.json && cp -r peft other && %s", job));
    expect_refusal(text_of("%s peft.adapter_path=other", job), "peft.adapter_path was peft");
    cr_expect_eq(resumed_after(expect_exit(0, text_of("rm -r peft && %s", job))), 1);
    expect_refusal(ON_BASE "checkpoint.save=whole" STOP(1) "&&" EXPORT "whole no --adapter",
                   "--adapter is for adapters");
}

/* The bytes of the folder's last tensor whose name has `part`. */
static const char *stored_bytes(const char *folder, const char *part, int64_t *bytes)
{
    const char *path = scratch_path(text_of("%s/model.safetensors", folder)), *found = NULL;
    const char *file = read_file(path, NULL);
    pt_stored_tensors list = {0};
    pt_error err;
    assert_ok(pt_safetensors_list(&list, test_arena(), path, &err), err);
    for (const pt_stored_tensor *t = list.tensors; t < list.tensors + list.count; t++) {
        if (strstr(t->name, part)) {
            found = file + t->offset_bytes;
            *bytes = t->bytes;
        }
    }
    cr_assert_not_null(found, "%s has no %s", folder, part);
    return found;
}

Test(peft_folders, untrained_prediction_layers_pass_from_a_moved_base_to_the_merged_model)
{
    copy_base("deepseek-v3");
    expect_exit(0, ON_BASE STOP(1) "model.mtp_num_layers=1 checkpoint.dist_ckpt_strictness=log_all "
                                   "checkpoint.save=whole && rm -r base && " EXPORT "whole base");
    expect_exit(0, TRAIN "&& mv base moved && " EXPORT "saved hf --base moved");
    int64_t bytes;
    const char *before = stored_bytes("moved", "eh_proj", &bytes);
    cr_expect_arr_eq(stored_bytes("hf", "eh_proj", &bytes), before, bytes);
    before = stored_bytes("moved", "layers.0.self_attn.o_proj", &bytes);
    cr_expect_arr_neq(stored_bytes("hf", "layers.0.self_attn.o_proj", &bytes), before, bytes);
}

Test(peft_folders, adapters_on_a_multimodal_base_name_the_class_that_takes_them)
{
    copy_base("../families/qwen3_5_text");
    write_text("base/config.json", text_of("{\"model_type\": \"qwen3_5\", \"text_config\": %s}",
                                           read_file(scratch_path("base/config.json"), NULL)));
    expect_contains(expect_exit(0, TRAIN " && " EXPORT "saved peft --adapter").err,
                    "AutoModelForImageTextToText");
    expect_exit(0, "grep -qF .model.language_model.layers.0. peft/adapter_model.safetensors");
    expect_loss(FROM_FOLDER, first_loss(LORA FROM_SAVED));
}
