#include "config/bridge/alternatives.h"

#include <fnmatch.h>
#include <string.h>

#include "base/arena.h"
#include "base/count.h"

/* `keys` are globs, between spaces. */
static const struct {
    const char *keys, *advice;
} alternatives[] = {
    {"model.cpu_offloading* model.fine_grained_* model.offload_modules "
     "model.activation_offload_fraction model.delay_offload_* model.delta_offload_* "
     "model.min_offloaded_* model.activation_func_fp8_input_store model.moe_paged_stash* "
     "model.num_microbatches_with_partial_*",
     "To save memory, set model.recompute_granularity or optimizer.optimizer_cpu_offload."},
    {"model.distribute_saved_activations",
     "model.sequence_parallel splits activations over the tensor ranks."},
    {"model.*gtp_* model.*_num_weight_shards dist.use_torch_fsdp2",
     "To shard the weights, set ddp.use_megatron_fsdp=true and ddp.megatron_fsdp_version=2."},
    {"model.apply_query_key_layer_scaling model.fp16_lm_cross_entropy model.logit_dtype "
     "model.moe_router_dtype",
     "That softmax is computed in fp32 here in any case."},
    {"model.enable_autocast mixed_precision.autocast_enabled",
     "Name a precision instead, such as mixed_precision=bf16_mixed."},
    {"*.fp4_quantizer_factory *.fp8_quantizer_factory *.fp?_recipe_attrs *.fp4_recipe "
     "model.quant_recipe model.use_kitchen* model.kitchen_*",
     "docs/precision.md lists the FP8 and FP4 recipes that are built in."},
    {"*.fp8_dot_product_attention *.fp8_multi_head_attention model.fp8_output_proj",
     "That part then runs in 16 bits, and the layers' products in FP8."},
    {"model.batch_invariant_*", "For bits that repeat, set model.deterministic_mode=true."},
    {"model.qk_clip* model.qk_l2_norm",
     "model.qk_layernorm and model.attn_logit_softcapping also bound attention's logits."},
    {"model.use_mup model.mup_*",
     "Write the scales out in model.embedding_multiplier, model.logits_scaling, "
     "model.softmax_scale and optimizer.param_groups."},
    {"model.hybrid_attention_ratio model.hybrid_mlp_ratio model.heterogeneous_block_specs",
     "Spell the layers out in model.hybrid_layer_pattern."},
    {"model.transformer_layer_spec model.*_stack_spec model.*_wrap_hooks "
     "model.mtp_layer_spec_transform",
     "ptrain runs no Python, so describe the layers by the keys in docs/blocks.md."},
    {"model.moe_token_dropping model.moe_expert_rank_capacity_factor",
     "model.moe_expert_capacity_factor drops the tokens beyond an expert's capacity."},
    {"model.moe_router_topk_limited_devices",
     "Set model.moe_router_num_groups and model.moe_router_group_topk."},
    {"model.moe_extended_tp", "Set model.expert_tensor_parallel_size."},
    {"model.moe_router_quantile_balancing_ema",
     "model.moe_router_enable_expert_bias also balances without a loss."},
    {"*.hybrid_context_parallel model.max_seqlen_per_dp_cp_rank model.sequence_packing_scheduler",
     "Set model.context_parallel_size. Fine-tuning packs its examples unasked."},
    {"model.freeze_base_model_for_mtp",
     "An lr_mult of 0 in optimizer.param_groups holds tensors still."},
    {"optimizer.adaptive_muon_* optimizer.lion_* optimizer.soap_* "
     "optimizer.muon_scalar_optimizer",
     "docs/optimizers.md lists the choices of optimizer.optimizer."},
    {"optimizer_config_override_provider scheduler.no_weight_decay_cond_type",
     "optimizer.param_groups sets rates and weight decay by tensor name."},
    {"ddp.param_name_patterns_for_fp32_local_accumulation",
     "ddp.grad_reduce_in_fp32 accumulates all gradients in fp32."},
    {"dist.eval_context_parallel_size",
     "To evaluate on another layout, start a second job with validation.skip_train=true."},
    {"peft.alpha_pattern peft.rank_pattern", "All adapters share peft.dim and peft.alpha."},
    {"peft.modules_to_save peft.bias",
     "To train whole tensors, leave peft out, and give the others an lr_mult of 0 in "
     "optimizer.param_groups."},
    {"train.rampup_batch_size", "Write the ramp in train.step_batch_size_schedule."},
    {"*.multiple_validation_sets validation.validation_set_names",
     "Name the sets as a validation blend in dataset.blend_per_split: each source gets its own "
     "loss."},
    {"dataset.drop_last_partial_validation_sequence",
     "validation.full_validation takes every whole sample."},
    {"validation.start_eval_at_iter",
     "validation.eval_interval may change whenever the run resumes."},
    {"dataset.inter_document_masking",
     "Set dataset.reset_attention_mask and dataset.reset_position_ids."},
    {"dataset.dataloader_load dataset.dataloader_save",
     "Every checkpoint holds the data's position."},
    {"dataset.per_split_data_source_manifest_path", "Write the lists in dataset.blend_per_split."},
    {"dataset.*_mock_dataset_config_json", "dataset.mock_examples makes up examples."},
    {"tokenizer.force_system_message tokenizer.tokenizer_prompt_format",
     "Write it in tokenizer.chat_template."},
    {"tokenizer.vocab_extra_ids",
     "Add the tokens to the tokenizer's files, and raise model.vocab_size."},
    {"checkpoint.also_save_hf_checkpoint checkpoint.ckpt_convert_* checkpoint.hf_*",
     "`ptrain export` turns a checkpoint into a Hugging Face folder."},
    {"checkpoint.use_checkpoint_args checkpoint.use_*_from_checkpoint_args",
     "`ptrain validate --print` writes a run's settings to a file, and any layout can resume."},
    {"logger.wandb_* logger.mlflow_* logger.comet_*",
     "docs/monitoring.md shows how W&B and MLflow follow a run from "
     "logger.metrics_path."},
    {"logger.log_device_memory_used logger.memory_keys",
     "logger.log_memory_to_tensorboard records memory."},
    {"checkpoint.save_tokens_per_expert_interval logger.moe_routing_trace_*",
     "model.moe_per_layer_logging records the experts' loads."},
    {"checkpoint.non_persistent_*",
     "checkpoint.save_interval_in_mins saves checkpoints that do not pile up."},
    {"logger.timing_log_level profiling", "`ptrain run --profile` times ops and collectives."},
    {"straggler nvrx_straggler", "logger.metrics_path names the slowest rank."},
    {"logger.save_config_filepath", "`ptrain validate --print` prints the configuration."},
};

const char *pt_alternative_to(const char *key)
{
    pt_arena arena = {0};
    const char *advice = NULL;
    for (int i = 0; i < PT_LENGTH(alternatives) && !advice; i++)
        for (char *rest = pt_arena_printf(&arena, "%s", alternatives[i].keys); rest;)
            if (fnmatch(strsep(&rest, " "), key, 0) == 0)
                advice = alternatives[i].advice;
    pt_arena_free(&arena);
    return advice;
}
