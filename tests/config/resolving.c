/* Defaults, copies between sections, and derived values. */
#include <jansson.h>
#include <math.h>

#include "base/count.h"
#include "config/loading.h"

#define FSDP "ddp.use_megatron_fsdp=true "
#define V2 FSDP "ddp.megatron_fsdp_version=2 "

Test(resolving, defaults_follow_the_keys_that_were_written)
{
    const pt_config *c = config_of("rng.seed=5 model.hidden_dropout=0.3 model.init_method_std=0.5");
    const pt_model_config *m = &c->model;
    cr_expect(m->ffn_hidden_size == 64 && m->num_query_groups == 4 && m->kv_channels == 4);
    cr_expect(m->softmax_scale == 0.5 && m->max_position_embeddings == 8);
    cr_expect(m->embedding_dropout == 0.3 && m->embedding_init_method_std == 0.5);
    cr_expect(m->seq_len_interpolation_factor == 1 && !m->family);
    cr_expect(c->dataset.seq_length == 8 && c->dataset.random_seed == 5 && c->dataset.eod_id == -1);
    cr_expect(c->dataset.split[PT_TRAIN] == 1 && c->world_size == 1);
    cr_expect(c->scheduler.start_weight_decay == 0.01 && c->scheduler.end_weight_decay == 0.01);
    cr_expect(c->validation.eval_global_batch_size == 4 && c->ddp.bucket_size == 40000000);
    cr_expect_eq(config_of(V2 "ddp.num_distributed_optimizer_instances=2")->world_size, 2);
}

Test(resolving, the_model_takes_biases_gelu_and_vocabulary_from_other_keys)
{
    const pt_model_config *m = &config_of("model.add_bias_linear=no model.add_qkv_bias=yes")->model;
    cr_expect(m->qkv_bias && !m->attention_output_bias && !m->mlp_bias);
    cr_expect_eq(config_of("")->model.activation_func, PT_GELU);
    cr_expect_eq(config_of("model.bias_activation_fusion=on")->model.activation_func, PT_GELU_TANH);
    cr_expect_eq(config_of("model.activation_func=fast_gelu")->model.activation_func, PT_GELU_TANH);
    const pt_config *c = config_of("model.vocab_size=null tokenizer.vocab_size=10000 "
                                   "tokenizer.tokenizer_type=NullTokenizer");
    cr_expect(c->model.vocab_size == 10112 && c->dataset.eod_id == 9999);
}

Test(resolving, only_a_tokenizer_that_reads_vocab_size_gives_it_to_the_model)
{
    const char *saved = "model.vocab_size=500 tokenizer.use_tokenizer_vocab_size=true";
    static const struct {
        const char *overrides;
        int64_t rows;
    } cases[] = {
        {"HuggingFaceTokenizer tokenizer.vocab_size=100 model.should_pad_vocab=true", 512},
        {"SentencePieceTokenizer tokenizer.vocab_size=9000", 512},
        {"HuggingFaceTokenizer", 512},
        {"GPT2BPETokenizer tokenizer.vocab_size=9000 tokenizer.use_tokenizer_vocab_size=no", 500},
        {"TikTokenizer tokenizer.vocab_size=100", 128},
        {"NullTokenizer tokenizer.vocab_size=100", 128},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        cr_expect_eq(config_of(text_of("%s tokenizer.tokenizer_type=%s", saved, cases[i].overrides))
                         ->model.vocab_size,
                     cases[i].rows, "%s", cases[i].overrides);
}

Test(resolving, mscale_all_dim_scales_latent_scores_under_plain_rope_too)
{
    loaded got = load("model.multi_latent_attention=true model.rope_type=rope "
                      "model.rotary_scaling_factor=8 model.mscale_all_dim=0.5");
    expect_findings(got, "", "");
    const pt_model_config *m = &accepted(got)->model;
    cr_expect_float_eq(m->softmax_scale, pow(1 + 0.05 * log(8), 2) / sqrt(192), 1e-15);
    cr_expect_eq(m->yarn.factor, 0);
}

Test(resolving, sharding_keys_give_both_axes_and_the_overlaps)
{
    static const struct {
        const char *overrides;
        pt_strategy inner, outer;
        bool reduce, gather;
    } cases[] = {
        {"", PT_NO_SHARD, PT_NO_SHARD, false, false},
        {"ddp.outer_dp_sharding_strategy=optim", PT_NO_SHARD, PT_NO_SHARD, false, false},
        {"optimizer.use_distributed_optimizer=true", PT_OPTIM, PT_NO_SHARD, false, false},
        {"ddp.use_distributed_optimizer=true comm_overlap.tp_comm_overlap=false", PT_OPTIM,
         PT_NO_SHARD, true, true},
        {"dist.use_megatron_fsdp=true", PT_NO_SHARD, PT_NO_SHARD, true, true},
        {"optimizer.optimizer=muon", PT_OPTIM, PT_NO_SHARD, false, false},
        {"optimizer.optimizer=dist_muon ddp.num_distributed_optimizer_instances=2", PT_OPTIM,
         PT_OPTIM, false, false},
        {"optimizer.use_layer_wise_distributed_optimizer=true", PT_OPTIM, PT_NO_SHARD, false,
         false},
        {FSDP "optimizer.optimizer=muon", PT_OPTIM, PT_NO_SHARD, true, true},
        {V2 "optimizer.optimizer=muon", PT_OPTIM_GRADS_PARAMS, PT_NO_SHARD, true, true},
        {V2 "ddp.overlap_grad_reduce=false", PT_OPTIM_GRADS_PARAMS, PT_NO_SHARD, false, true},
        {V2 "optimizer.overlap_param_gather=no", PT_OPTIM_GRADS_PARAMS, PT_NO_SHARD, true, false},
        {V2 "ddp.data_parallel_sharding_strategy=no_shard", PT_OPTIM_GRADS_PARAMS, PT_NO_SHARD,
         true, true},
        {V2 "ddp.data_parallel_sharding_strategy=optim ddp.outer_dp_sharding_strategy=optim "
            "ddp.num_distributed_optimizer_instances=2",
         PT_OPTIM, PT_OPTIM, true, true},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const pt_ddp_config *ddp =
            &accepted(load_with((pt_config_request){.world_size = 4}, NULL, cases[i].overrides))
                 ->ddp;
        cr_expect(ddp->inner == cases[i].inner && ddp->outer == cases[i].outer &&
                      ddp->overlap_grad_reduce == cases[i].reduce &&
                      ddp->overlap_param_gather == cases[i].gather,
                  "%s", cases[i].overrides);
    }
}

Test(resolving, nothing_written_is_overwritten_in_silence)
{
    static const char *const cases[][2] = {
        {"optimizer.weight_decay=0.1 scheduler.start_weight_decay=0.033 "
         "scheduler.end_weight_decay=0.033",
         "makes it 0.033"},
        {"model.params_dtype=bf16 mixed_precision=fp16_mixed", "model.fp16 makes it fp16"},
        {"model.fp16=true ddp.check_for_nan_in_grad=true", "dynamic loss scaling makes it false"},
        {"scheduler.max_steps=9 scheduler.lr_decay_iters=5", "makes it 9"},
        {"scheduler.lr_warmup_steps=3", "makes it 0"},
        {"dataset.data_path=base.yaml", "dataset.mock is written as true"},
        {"train.micro_batch_size=3 train.decrease_batch_size_if_needed=true", "makes it 3"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(cases[i][0]), "overwritten", cases[i][1]);
}

Test(resolving, schedule_lengths_are_megatrons)
{
    json_t *oracle = json_load_file(SOURCE_ROOT "/tests/oracles/lr_schedule.json", 0, NULL);
    json_t *cases = json_object_get(oracle, "cases");
    cr_assert_gt(json_array_size(cases), 10);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *c = json_array_get(cases, i), *want = json_object_get(c, "derived");
        json_t *sections = json_pack("{sO sO sO}", "train", json_object_get(c, "train"),
                                     "optimizer", json_object_get(c, "optimizer"), "scheduler",
                                     json_object_get(c, "scheduler"));
        json_t *train = json_object_get(c, "train");
        if (!json_object_get(train, "train_iters"))
            json_object_set_new(train, "train_iters", json_null());
        json_dump_file(sections, scratch_path("case.json"), 0);
        json_decref(sections);
        const pt_scheduler_config *got =
            &accepted(load_with((pt_config_request){0}, "case.json", ""))->scheduler;
        const char *names[] = {"lr_warmup_steps", "lr_decay_steps", "wsd_decay_steps",
                               "wd_incr_steps"};
        double lengths[] = {got->lr_warmup_steps, got->lr_decay_steps, got->wsd_decay_steps,
                            got->wd_incr_steps};
        for (int k = 0; k < PT_LENGTH(names); k++) {
            json_t *length = json_object_get(want, names[k]);
            cr_expect(json_is_null(length) || json_number_value(length) == lengths[k],
                      "case %zu: %s is %g", i, names[k], lengths[k]);
        }
    }
    json_decref(oracle);
}

Test(resolving, any_change_of_a_setting_changes_the_fingerprint)
{
    static const char *const changes[] = {
        "",
        "optimizer.lr=1.0000001e-3",
        "rng.seed=2",
        "dataset.shuffle=false",
        "dataset.split=9,1",
        "dataset.split=9,0,1",
        "model.normalization=RMSNorm",
        "model.hybrid_layer_pattern=*-",
        "model.hybrid_layer_pattern=-*",
        "model.bf16=true",
        "model.fp16=true",
        "model.fp16=true optimizer.hysteresis=3",
        "model.bf16=true model.fp8=e4m3",
        "optimizer.exp_avg_dtype=bf16",
        "optimizer.optimizer=muon",
        "optimizer.optimizer=muon optimizer.muon_fp32_matmul_prec=high",
        "optimizer.param_groups=[{\"match\":a}]",
        "optimizer.param_groups=[{\"match\":b}]",
        "optimizer.param_groups=[{\"match\":a,\"lr_mult\":2}]",
        "optimizer.param_groups=[{\"match\":a,\"wd_mult\":2}]",
        "model.num_moe_experts=2",
        "model.num_moe_experts=2 model.moe_layer_freq=[0,1]",
        "model.num_moe_experts=2 model.moe_layer_freq=[1,0]",
        "model.num_moe_experts=2 model.moe_router_topk_scaling_factor=2",
        "model.multi_latent_attention=true",
        "model.multi_latent_attention=true model.mscale=2",
        "model.tensor_model_parallel_size=2",
        "model.context_parallel_size=2",
        "model.pipeline_model_parallel_size=2",
        "model.pipeline_model_parallel_layout=Et|tL",
        "model.pipeline_model_parallel_layout=E|ttL",
        "model.recompute_granularity=full",
        "model.recompute_granularity=selective",
        "model.calculate_per_token_loss=false",
        "dist.use_tp_pp_dp_mapping=true",
        "ddp.align_param_gather=true",
        "ddp.use_distributed_optimizer=true"};
    uint64_t prints[PT_LENGTH(changes)];
    for (int i = 0; i < PT_LENGTH(changes); i++) {
        prints[i] = pt_config_fingerprint(config_of(changes[i]));
        for (int k = 0; k < i; k++)
            cr_expect_neq(prints[i], prints[k], "%s and %s", changes[i], changes[k]);
    }
}

Test(resolving, deterministic_mode_has_three_states)
{
    cr_expect_eq(config_of("")->determinism, PT_DETERMINISM_DEFAULT);
    cr_expect_eq(config_of("model.deterministic_mode=null")->determinism, PT_DETERMINISM_DEFAULT);
    cr_expect_eq(config_of("model.deterministic_mode=true")->determinism, PT_DETERMINISM_STRICT);
    cr_expect_eq(config_of("model.deterministic_mode=false")->determinism, PT_DETERMINISM_OFF);
}
