/* The rules' conditions and their table. Ids that Megatron has a guard for keep its name. */
#include "config/rules.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/count.h"
#include "base/file.h"
#include "config/scalar.h"

#define SAYS(key) pt_settings_turned_on(s, key)
#define FSDP ON("ddp.use_megatron_fsdp")
#define FSDP_V(version) (FSDP && GET("ddp.megatron_fsdp_version") == (version))
#define DISTOPT ON("ddp.use_distributed_optimizer")
#define INSTANCES GET("ddp.num_distributed_optimizer_instances")
#define PAO ON("optimizer.use_precision_aware_optimizer")
#define TRAINS (!ON("validation.skip_train"))
#define ROPE (GET("model.position_embedding_type") == PT_ROPE)
#define PATTERN (pt_settings_read(s, "model.hybrid_layer_pattern")->text)
#define SHARE(split_) (pt_settings_read(s, "dataset.split")->numbers[split_])
#define SEQUENCE GET("dataset.seq_length")
#define GRAPHS(impl) (GET("model.cuda_graph_impl") == (impl))
#define SCOPE(bits) (((int)GET("model.cuda_graph_modules") & (bits)) != 0)
#define BLOCK_SCOPES (PT_ATTENTION_MODULE | PT_MLP_MODULE | PT_ABSENT_SCOPES)

#define WHEN(name, condition)                                                                      \
    static bool name(pt_settings *s)                                                               \
    {                                                                                              \
        return condition;                                                                          \
    }

static bool divides(double divisor, double count)
{
    return fmod(count, divisor) == 0;
}

static double qkv_width(pt_settings *s)
{
    return (GET("model.num_attention_heads") + 2 * GET("model.num_query_groups")) *
           GET("model.kv_channels");
}

static double fc1_width(pt_settings *s)
{
    return GET("model.ffn_hidden_size") * (1 + GET("model.gated_linear_unit"));
}

static double microbatch_tokens(pt_settings *s)
{
    return fmax(GET("train.micro_batch_size"), GET("validation.eval_micro_batch_size")) *
           (SEQUENCE + 1);
}

static bool too_wide(pt_settings *s)
{
    return fmax(fmax(qkv_width(s), fc1_width(s)), GET("model.vocab_size")) > INT32_MAX;
}

static bool too_long(pt_settings *s)
{
    return fmax(microbatch_tokens(s), GET("model.num_attention_heads") * SEQUENCE) > INT32_MAX;
}

/* A bound on parameters and activations that leaves room for their bytes, copies and sums. */
static bool too_many_elements(pt_settings *s)
{
    double hidden = GET("model.hidden_size");
    double columns = GET("sublayers") * (qkv_width(s) + fc1_width(s) + hidden) +
                     GET("model.vocab_size") + GET("model.max_position_embeddings");
    return !too_wide(s) && !too_long(s) && columns * (hidden + microbatch_tokens(s)) > 0x1p52;
}

static bool too_many_tokens(pt_settings *s)
{
    double samples = fmax(GET("train.train_iters") * GET("train.global_batch_size"),
                          GET("validation.eval_iters") * GET("validation.eval_global_batch_size"));
    return samples > 0x1p53 || samples * (SEQUENCE + 1) > 0x1p62;
}

static bool window_cuts(pt_settings *s)
{
    const pt_value *window = pt_settings_read(s, "model.window_size");
    double left = window->numbers[0], right = window->numbers[1];
    return window->set && (window->number != 2 || right > 0 || (left >= 0 && left + 1 < SEQUENCE));
}

static bool rope_keys_unused(pt_settings *s)
{
    return !ROPE && (GET("model.rotary_base") != 10000 || GET("model.rotary_percent") != 1 ||
                     GET("model.seq_len_interpolation_factor") != 1 || ON("model.rope_scaling") ||
                     ON("model.rotary_interleaved"));
}

static bool fsdp_keys_unused(pt_settings *s)
{
    return !FSDP &&
           (GET("ddp.data_parallel_sharding_strategy") != PT_NO_SHARD ||
            GET("ddp.outer_dp_sharding_strategy") != PT_NO_SHARD ||
            GET("ddp.megatron_fsdp_version") == 2 || IS_SET("ddp.megatron_fsdp_main_grads_dtype") ||
            IS_SET("ddp.megatron_fsdp_grad_comm_dtype"));
}

static bool v2_knobs(pt_settings *s)
{
    return FSDP_V(2) &&
           (SAYS("ddp.num_buckets") || SAYS("ddp.delay_wgrad_compute") ||
            SAYS("ddp.suggested_communication_unit_size") || SAYS("ddp.fsdp_manual_registration") ||
            SAYS("ddp.fsdp_db_use_persist_buf_on_alloc_fail") ||
            SAYS("ddp.megatron_fsdp_use_decoupled_grad") ||
            SAYS("ddp.megatron_fsdp_enable_fine_grained_param_gather") ||
            SAYS("ddp.megatron_fsdp_max_pool_double_buffer") ||
            (SAYS("ddp.nccl_ub") && SAYS("ddp.disable_symmetric_registration")));
}

/* Megatron clears both overlap flags under v2, and leaves them off where they are not written. */
static bool gather_alone(pt_settings *s)
{
    return WRITTEN("ddp.overlap_param_gather") && ON("ddp.overlap_param_gather") && !FSDP_V(2) &&
           (!ON("ddp.overlap_grad_reduce") || !(FSDP || DISTOPT));
}

/* Megatron clears average_in_collective under v1, unless symmetric registration is off. */
static bool averages_per_token(pt_settings *s)
{
    return SAYS("model.calculate_per_token_loss") && SAYS("ddp.average_in_collective") &&
           (!FSDP_V(1) || SAYS("ddp.disable_symmetric_registration"));
}

static bool eval_batch_uneven(pt_settings *s)
{
    return (WRITTEN("validation.eval_micro_batch_size") ||
            WRITTEN("validation.eval_global_batch_size")) &&
           !divides(GET("validation.eval_micro_batch_size") * GET("world_size"),
                    GET("validation.eval_global_batch_size"));
}

static bool units_mixed(pt_settings *s)
{
    return (ON("scheduler.lr_decay_iters") || ON("scheduler.lr_warmup_iters") ||
            ON("scheduler.lr_wsd_decay_iters")) &&
           (ON("scheduler.lr_decay_samples") || ON("scheduler.lr_warmup_samples") ||
            ON("scheduler.lr_wsd_decay_samples"));
}

/* `run` leaves this to the reader of the data, which can say more. */
static bool data_unseen(pt_settings *s)
{
    const char *path = pt_settings_read(s, "dataset.data_path")->text;
    return path && !s->request->will_run && access(path, F_OK) != 0 &&
           access(FORMAT("%s.idx", path), F_OK) != 0;
}

/* Token files go by their names here, since `validate` reads no data. */
static bool tokenizer_unused(pt_settings *s)
{
    const char *type = pt_settings_read(s, "tokenizer.tokenizer_type")->text;
    const char *path = pt_settings_read(s, "dataset.data_path")->text;
    bool named = type ? !pt_scalar_same_name(type, "NullTokenizer")
                      : SAYS("tokenizer.tokenizer_model") || SAYS("tokenizer.vocab_file");
    return named && path && !ON("dataset.byte_tokens") && pt_file_exists(path) &&
           !pt_file_exists(FORMAT("%s.idx", path)) && !pt_file_has_suffix(path, ".bin") &&
           !pt_file_has_suffix(path, ".idx");
}

/* clang-format off */
WHEN(groups_uneven, !divides(GET("model.num_query_groups"), GET("model.num_attention_heads")))
WHEN(head_width_uneven, !divides(1, GET("model.kv_channels")))
WHEN(head_too_wide, GET("model.kv_channels") > PT_WIDEST_HEAD && !too_wide(s) && !too_many_elements(s))
WHEN(rotary_width_odd, ROPE && !head_width_uneven(s) &&
     (GET("rotary_width") == 0 || !divides(2, GET("rotary_width"))))
WHEN(bands_reversed, ON("model.rope_scaling") &&
     GET("model.low_freq_factor") >= GET("model.high_freq_factor"))
WHEN(rope_factor_unused, ROPE && !ON("model.rope_scaling") && GET("model.rope_scaling_factor") != 1)
WHEN(rope_bands_unused, ROPE && !ON("model.rope_scaling") && !rope_factor_unused(s) &&
     (GET("model.low_freq_factor") != 1 || GET("model.high_freq_factor") != 4 ||
      GET("model.old_context_len") != 8192))
WHEN(pattern_unknown, PATTERN && PATTERN[strspn(PATTERN, "*-")])
WHEN(pattern_miscounts, PATTERN && !pattern_unknown(s) && !ON("model.family") &&
     (double)strlen(PATTERN) != GET("model.num_layers"))
WHEN(pattern_imported, PATTERN && ON("model.family"))
WHEN(fusion_imported, ON("model.bias_activation_fusion") && GET("model.activation_func") == PT_GELU &&
     !WRITTEN("model.activation_func"))
WHEN(vocab_short, GET("model.vocab_size") < GET("tokenizer.vocab_size"))
WHEN(eod_beyond, WRITTEN("dataset.eod_id") && GET("dataset.eod_id") >= GET("model.vocab_size"))
WHEN(sequence_longer, SEQUENCE > GET("model.seq_length"))
WHEN(sequence_shorter, SEQUENCE < GET("model.seq_length"))
WHEN(positions_short, GET("model.position_embedding_type") == PT_LEARNED_POSITIONS &&
     !sequence_longer(s) && SEQUENCE > GET("model.max_position_embeddings"))
WHEN(imported_window_cuts, IS_SET("imported.sliding_window") &&
     GET("imported.sliding_window") < SEQUENCE)
WHEN(too_many_actions, GET("microbatches") * (GET("sublayers") + 2) > 0x1p21)
/* The data axis is in doubt where tensor parallelism was refused. */
WHEN(sp_alone, SAYS("model.sequence_parallel") && GET("world_size") > 0)

WHEN(version_unknown, GET("ddp.megatron_fsdp_version") != 1 && GET("ddp.megatron_fsdp_version") != 2)
WHEN(outer_alone, GET("ddp.outer") == PT_OPTIM && INSTANCES == 1)
WHEN(outer_over_less, GET("ddp.outer") == PT_OPTIM && !version_unknown(s) &&
     GET("ddp.inner") != PT_OPTIM_GRADS_PARAMS)
WHEN(instances_uneven, !divides(INSTANCES, GET("world_size")))
WHEN(instances_plain, INSTANCES > 1 && !FSDP && !DISTOPT)
WHEN(v2_not_bf16, FSDP_V(2) && !(ON("model.bf16") && ON("optimizer.bf16")))
WHEN(v2_mesh, FSDP_V(2) && SAYS("dist.use_tp_pp_dp_mapping"))
WHEN(v2_checkpoint, FSDP_V(2) && IS_SET("checkpoint.pretrained_checkpoint"))
WHEN(v2_loss, FSDP_V(2) && SAYS("model.calculate_per_token_loss"))
WHEN(v2_no_shard, FSDP_V(2) && IS_SET("ddp.data_parallel_sharding_strategy") &&
     GET("ddp.data_parallel_sharding_strategy") == PT_NO_SHARD)
WHEN(v1_no_distopt, FSDP_V(1) && GET("ddp.inner") != PT_NO_SHARD && !DISTOPT &&
     (WRITTEN("ddp.use_distributed_optimizer") || WRITTEN("optimizer.use_distributed_optimizer")))
WHEN(sharp_off, IS_SET("dist.sharp_enabled_group") && !ON("dist.use_sharp"))
WHEN(sharp_without_replicas, ON("dist.use_sharp") && GET("dist.sharp_enabled_group") == PT_SHARP_DP_REPLICA && INSTANCES == 1)
WHEN(v1_order, FSDP_V(1) && SAYS("dist.use_tp_pp_dp_mapping"))
WHEN(v1_buffers, FSDP_V(1) && (SAYS("ddp.nccl_ub") ? !SAYS("ddp.fsdp_double_buffer")
                                                   : SAYS("ddp.fsdp_manual_registration")))

WHEN(two_precisions, ON("mixed_precision.fp32") && ON("mixed_precision.bf16"))
WHEN(dtype_alone, GET("model.params_dtype") == PT_BF16 && !ON("model.bf16"))
WHEN(precisions_differ, GET("model.bf16") != GET("optimizer.bf16"))
WHEN(pao_mismatch, PAO && precisions_differ(s))
WHEN(optimizer_bf16_unused, !PAO && precisions_differ(s))
WHEN(pao_not_adam, PAO && GET("optimizer.optimizer") != PT_ADAM)
WHEN(pao_plain, PAO && !FSDP && !DISTOPT)

WHEN(graph_flags, ON("model.enable_cuda_graph") != ON("model.external_cuda_graph"))
WHEN(two_graph_flags, ON("model.enable_cuda_graph") && ON("model.external_cuda_graph"))
WHEN(iteration_as_scope, GRAPHS(PT_ITERATION_GRAPH) && SCOPE(PT_ITERATION_SCOPE))
WHEN(local_graphs, GRAPHS(PT_LOCAL_GRAPHS))
WHEN(scope_contradicts, GRAPHS(PT_ITERATION_GRAPH) ? SCOPE(BLOCK_SCOPES)
                                                   : !GRAPHS(PT_NO_GRAPHS) && SCOPE(PT_ITERATION_SCOPE))
WHEN(scope_unused, GRAPHS(PT_NO_GRAPHS) && SCOPE(BLOCK_SCOPES | PT_ITERATION_SCOPE))
WHEN(scope_absent, !GRAPHS(PT_NO_GRAPHS) && !scope_contradicts(s) && SCOPE(PT_ABSENT_SCOPES))
WHEN(no_rng_tracker, !GRAPHS(PT_NO_GRAPHS) && !ON("model.use_te_rng_tracker") && !ON("rng.te_rng_tracker"))
WHEN(loss_check_captured, GRAPHS(PT_ITERATION_GRAPH) && ON("rerun_state_machine.check_for_nan_in_loss"))
WHEN(grad_check_captured, GRAPHS(PT_ITERATION_GRAPH) && ON("ddp.check_for_nan_in_grad") && !FSDP_V(2))
WHEN(narrow_grads_captured, FSDP_V(2) && ON("optimizer.optimizer_cuda_graph") &&
     GET("precision.gradients") != PT_F32)

WHEN(batch_uneven, !divides(GET("samples_at_once"), GET("train.global_batch_size")))
WHEN(two_lengths, WRITTEN("train.train_iters") && WRITTEN("train.train_samples"))
WHEN(no_length, TRAINS && !two_lengths(s) && GET("train.train_iters") < 1)
WHEN(two_warmups, IS_SET("scheduler.lr_warmup_fraction") &&
     (ON("scheduler.lr_warmup_iters") || ON("scheduler.lr_warmup_samples")))
WHEN(warmup_capped, TRAINS && !no_length(s) && GET("wanted_warmup") >= GET("scheduler.lr_decay_steps"))
WHEN(wsd_unused, GET("scheduler.lr_decay_style") != PT_WSD &&
     (ON("scheduler.lr_wsd_decay_iters") || ON("scheduler.lr_wsd_decay_samples")))
WHEN(max_steps_short, IS_SET("scheduler.max_steps") &&
     GET("scheduler.max_steps") < GET("train.train_iters"))
WHEN(min_lr_outside, GET("optimizer.min_lr") < 0 || GET("optimizer.min_lr") > GET("optimizer.lr"))
WHEN(warmup_starts_high, GET("scheduler.lr_warmup_init") > GET("optimizer.lr"))
WHEN(decay_not_constant, GET("scheduler.weight_decay_incr_style") == PT_CONSTANT &&
     GET("scheduler.start_weight_decay") != GET("scheduler.end_weight_decay"))
WHEN(decay_falls, !decay_not_constant(s) &&
     GET("scheduler.start_weight_decay") > GET("scheduler.end_weight_decay"))
WHEN(two_schedules, SAYS("scheduler.override_opt_param_scheduler") &&
     SAYS("scheduler.use_checkpoint_opt_param_scheduler"))

WHEN(no_training_share, TRAINS && SHARE(PT_TRAIN) == 0)
WHEN(nothing_to_evaluate, !TRAINS &&
     (!ON("validation.eval_iters") || SHARE(PT_VALID) + SHARE(PT_TEST) == 0))
WHEN(no_data, !IS_SET("dataset.data_path") && !ON("dataset.mock"))
WHEN(model_missing, s->model_unseen && s->request->will_run)
WHEN(model_unseen, s->model_unseen && !s->request->will_run)

const pt_rule pt_rules[] = {
    {.id = "yaml", .kind = PT_REFUSE},
    {.id = "interpolation", .kind = PT_REFUSE},
    {.id = "unknown-key", .kind = PT_REFUSE},
    {.id = "unsupported", .kind = PT_REFUSE},
    {.id = "bad-value", .kind = PT_REFUSE},
    {.id = "missing-key", .kind = PT_REFUSE},
    {.id = "imported-model", .kind = PT_REFUSE},
    {.id = "architecture", .kind = PT_REFUSE},
    {.id = "empty-value", .kind = PT_WARN},
    {.id = "nccl-file", .kind = PT_REFUSE_TO_RUN},
    {.id = "nccl-options", .kind = PT_REFUSE},
    {.id = "nccl-group", .kind = PT_WARN},
    {.id = "overwritten", .kind = PT_WARN},

    {"architecture", PT_REFUSE, pattern_imported,
     "model.hybrid_layer_pattern checkpoint.pretrained_checkpoint",
     "the pattern {model.hybrid_layer_pattern} contradicts the imported {model.family} model",
     "Remove model.hybrid_layer_pattern."},
    {"architecture", PT_REFUSE, fusion_imported,
     "model.bias_activation_fusion checkpoint.pretrained_checkpoint",
     "model.bias_activation_fusion selects the tanh GELU, but the imported model uses erf",
     "Set model.bias_activation_fusion=false."},
    {"heads", PT_REFUSE, groups_uneven, "model.num_query_groups model.num_attention_heads",
     "{model.num_attention_heads} attention heads do not split into {model.num_query_groups} groups",
     "Set model.num_query_groups to a divisor of {model.num_attention_heads}."},
    {"head-width", PT_REFUSE, head_width_uneven,
     "model.num_attention_heads model.hidden_size model.kv_channels",
     "a hidden size of {model.hidden_size} does not split over {model.num_attention_heads} heads",
     "Set model.num_attention_heads to a divisor of {model.hidden_size}, or set model.kv_channels."},
    {"head-width", PT_REFUSE, head_too_wide,
     "model.kv_channels model.num_attention_heads model.hidden_size",
     "a head of {model.kv_channels} channels is wider than the 8192 that attention takes",
     "Use more and narrower heads."},
    {"rotary-width", PT_REFUSE, rotary_width_odd,
     "model.rotary_percent model.kv_channels model.hidden_size model.num_attention_heads",
     "RoPE rotates pairs, but {model.rotary_percent} of a head of {model.kv_channels} is "
     "{rotary_width} channels",
     "Choose model.kv_channels and model.rotary_percent to give an even number, at least 2."},
    {"rope-bands", PT_REFUSE, bands_reversed, "model.low_freq_factor model.high_freq_factor",
     "Llama-3's band from {model.low_freq_factor} to {model.high_freq_factor} is empty",
     "Set model.high_freq_factor above {model.low_freq_factor}."},
    {"rope-unused", PT_WARN, rope_keys_unused,
     "model.rotary_base model.rotary_percent model.rotary_interleaved model.rope_scaling "
     "model.seq_len_interpolation_factor model.position_embedding_type",
     "RoPE's keys have no effect with {model.position_embedding_type} positions: {*}",
     "Set model.position_embedding_type=rope, or remove them."},
    {"rope-unused", PT_WARN, rope_factor_unused, "model.rope_scaling_factor model.rope_scaling",
     "a RoPE scaling factor of {model.rope_scaling_factor} has no effect while scaling is off",
     "Set model.rope_scaling=true, or remove the factor."},
    {"rope-unused", PT_WARN, rope_bands_unused,
     "model.low_freq_factor model.high_freq_factor model.old_context_len model.rope_scaling",
     "Llama-3's bands have no effect while scaling is off: {*}",
     "Set model.rope_scaling=true and model.rope_scaling_factor, or remove them."},
    {"pattern", PT_REFUSE, pattern_unknown, "model.hybrid_layer_pattern",
     "the pattern {model.hybrid_layer_pattern} holds a symbol that ptrain does not support",
     "Use only * for attention and - for an MLP."},
    {"pattern", PT_REFUSE, pattern_miscounts, "model.hybrid_layer_pattern model.num_layers",
     "the pattern {model.hybrid_layer_pattern} does not have {model.num_layers} layers",
     "Write one symbol a layer, or set model.num_layers=null to count them."},
    {"vocab", PT_REFUSE, vocab_short, "model.vocab_size tokenizer.vocab_size",
     "the model's {model.vocab_size} tokens are fewer than the tokenizer's {tokenizer.vocab_size}",
     "Set model.vocab_size to at least {tokenizer.vocab_size}."},
    {"vocab", PT_REFUSE, eod_beyond, "dataset.eod_id model.vocab_size",
     "the end-of-document token {dataset.eod_id} lies beyond the model's {model.vocab_size}",
     "Set dataset.eod_id below {model.vocab_size}."},
    {"seq-length", PT_REFUSE, sequence_longer, "dataset.seq_length model.seq_length",
     "samples of {dataset.seq_length} tokens are longer than the model's {model.seq_length}",
     "Set model.seq_length={dataset.seq_length}, or shorten dataset.seq_length."},
    {"seq-match", PT_UPSTREAM_LIMIT, sequence_shorter, "dataset.seq_length model.seq_length",
     "Megatron refuses samples of {dataset.seq_length} tokens for a model of {model.seq_length}",
     "Set model.seq_length={dataset.seq_length}, the length that ptrain trains."},
    {"positions", PT_REFUSE, positions_short,
     "dataset.seq_length model.seq_length model.max_position_embeddings",
     "{dataset.seq_length} tokens do not fit a table of {model.max_position_embeddings} positions",
     "Set model.seq_length and dataset.seq_length to at most {model.max_position_embeddings}."},
    {"window", PT_REFUSE, window_cuts, "model.window_size dataset.seq_length model.seq_length",
     "sliding windows are not supported, and {model.window_size} is not causal attention over all "
     "{dataset.seq_length} tokens",
     "Remove model.window_size, or set it to [{dataset.seq_length}, 0]."},
    {"window", PT_REFUSE, imported_window_cuts,
     "dataset.seq_length model.seq_length checkpoint.pretrained_checkpoint",
     "sliding windows are not supported, and the imported model's sliding_window of "
     "{imported.sliding_window} is shorter than {dataset.seq_length} tokens",
     "Set model.seq_length and dataset.seq_length to at most {imported.sliding_window}."},
    {"sizes", PT_REFUSE, too_wide,
     "model.ffn_hidden_size model.kv_channels model.num_attention_heads model.hidden_size "
     "model.vocab_size",
     "a matrix has 2^31 rows or more, with {model.num_attention_heads} heads of "
     "{model.kv_channels}, an MLP of {model.ffn_hidden_size} and {model.vocab_size} tokens",
     "Make the model narrower."},
    {"sizes", PT_REFUSE, too_long,
     "dataset.seq_length model.seq_length train.micro_batch_size "
     "validation.eval_micro_batch_size model.num_attention_heads",
     "{dataset.seq_length} tokens times {model.num_attention_heads} heads, or times a microbatch of "
     "{train.micro_batch_size} ({validation.eval_micro_batch_size} to evaluate), reach 2^31",
     "Shorten the sequence, or make the microbatch smaller."},
    {"sizes", PT_REFUSE, too_many_elements,
     "model.hidden_size model.num_layers model.ffn_hidden_size model.vocab_size",
     "{model.num_layers} layers of width {model.hidden_size}, with an MLP of "
     "{model.ffn_hidden_size} and {model.vocab_size} tokens, come to over 2^52 values",
     "Make the model or the microbatch smaller."},
    {"sizes", PT_REFUSE, too_many_tokens,
     "train.train_iters train.train_samples validation.eval_iters train.global_batch_size",
     "{train.train_iters} updates, or {validation.eval_iters} batches of an evaluation, come to "
     "over 2^53 samples or 2^62 tokens",
     "Shorten the run."},
    {"actions", PT_REFUSE, too_many_actions,
     "train.global_batch_size train.micro_batch_size validation.eval_global_batch_size "
     "model.num_layers",
     "{microbatches} microbatches a rank, each through {sublayers} sublayers and both ends, are "
     "over 2^21 steps in one batch",
     "Raise the microbatch size or the number of ranks, or lower the global batch size."},
    {"sp-alone", PT_WARN, sp_alone, "model.sequence_parallel",
     "model.sequence_parallel has no effect on one tensor rank",
     "Remove it."},

    {"fsdp-version", PT_REFUSE, version_unknown, "ddp.megatron_fsdp_version",
     "there is no FSDP version {ddp.megatron_fsdp_version}",
     "Set ddp.megatron_fsdp_version to 1 or 2."},
    {"fsdp-off", PT_WARN, fsdp_keys_unused,
     "ddp.data_parallel_sharding_strategy ddp.outer_dp_sharding_strategy ddp.megatron_fsdp_version "
     "ddp.megatron_fsdp_main_grads_dtype ddp.megatron_fsdp_grad_comm_dtype ddp.use_megatron_fsdp",
     "FSDP is off, so its keys have no effect: {*}",
     "Set ddp.use_megatron_fsdp=true, or remove them."},
    {"outer-needs-instances", PT_REFUSE, outer_alone,
     "ddp.outer_dp_sharding_strategy ddp.num_distributed_optimizer_instances",
     "outer sharding ({ddp.outer}) spreads state over instances, but there is only one",
     "Raise ddp.num_distributed_optimizer_instances, or set ddp.outer_dp_sharding_strategy=no_shard."},
    {"outer-needs-inner", PT_UPSTREAM_LIMIT, outer_over_less,
     "ddp.outer_dp_sharding_strategy ddp.data_parallel_sharding_strategy",
     "Megatron refuses outer sharding over the inner strategy {ddp.inner}",
     "Set ddp.data_parallel_sharding_strategy=optim_grads_params."},
    {"instances-divide-dp", PT_REFUSE, instances_uneven, "ddp.num_distributed_optimizer_instances",
     "a data axis of {world_size} does not split into {ddp.num_distributed_optimizer_instances} "
     "instances",
     "Set ddp.num_distributed_optimizer_instances to a divisor of {world_size}, or run on a "
     "multiple of {ddp.num_distributed_optimizer_instances} ranks."},
    {"instances-distopt", PT_UPSTREAM_LIMIT, instances_plain,
     "ddp.num_distributed_optimizer_instances ddp.use_distributed_optimizer",
     "Megatron refuses {ddp.num_distributed_optimizer_instances} instances with nothing sharded",
     "Set ddp.use_distributed_optimizer=true or ddp.use_megatron_fsdp=true."},
    {"overlap-gather", PT_UPSTREAM_LIMIT, gather_alone,
     "ddp.overlap_param_gather ddp.overlap_grad_reduce ddp.use_distributed_optimizer",
     "Megatron overlaps the gather only with sharded state (here {ddp.inner}) and an overlapped "
     "reduction (here {ddp.overlap_grad_reduce})",
     "Turn on ddp.overlap_grad_reduce and ddp.use_distributed_optimizer, or remove "
     "ddp.overlap_param_gather."},
    {"per-token-average", PT_UPSTREAM_LIMIT, averages_per_token,
     "model.calculate_per_token_loss ddp.average_in_collective",
     "Megatron refuses these together: {*}",
     "Set ddp.average_in_collective=false."},
    {"v2-bf16", PT_UPSTREAM_LIMIT, v2_not_bf16,
     "ddp.megatron_fsdp_version mixed_precision model.bf16 optimizer.bf16",
     "Megatron's FSDP v2 needs bf16, but model.bf16 is {model.bf16} and optimizer.bf16 is "
     "{optimizer.bf16}",
     "Set mixed_precision=bf16_mixed."},
    {"v2-mesh", PT_UPSTREAM_LIMIT, v2_mesh, "dist.use_tp_pp_dp_mapping ddp.megatron_fsdp_version",
     "Megatron's FSDP v2 refuses dist.use_tp_pp_dp_mapping",
     "Remove it: without a pipeline it changes nothing."},
    {"v2-checkpoint", PT_UPSTREAM_LIMIT, v2_checkpoint,
     "checkpoint.pretrained_checkpoint ddp.megatron_fsdp_version",
     "Megatron's FSDP v2 cannot load {checkpoint.pretrained_checkpoint}",
     "For Megatron, set ddp.megatron_fsdp_version=1."},
    {"v2-loss", PT_UPSTREAM_LIMIT, v2_loss,
     "model.calculate_per_token_loss ddp.megatron_fsdp_version",
     "Megatron's FSDP v2 refuses model.calculate_per_token_loss",
     "Remove it: without loss masks it changes nothing."},
    {"v2-knobs", PT_UPSTREAM_LIMIT, v2_knobs,
     "ddp.num_buckets ddp.delay_wgrad_compute ddp.suggested_communication_unit_size "
     "ddp.fsdp_manual_registration ddp.fsdp_db_use_persist_buf_on_alloc_fail "
     "ddp.megatron_fsdp_use_decoupled_grad ddp.megatron_fsdp_enable_fine_grained_param_gather "
     "ddp.megatron_fsdp_max_pool_double_buffer ddp.disable_symmetric_registration ddp.nccl_ub "
     "ddp.megatron_fsdp_version",
     "Megatron refuses tuning keys of FSDP v1 under v2: {*}",
     "Remove the tuning keys: ptrain ignores them."},
    {"v2-strategy", PT_WARN, v2_no_shard,
     "ddp.data_parallel_sharding_strategy ddp.megatron_fsdp_version",
     "FSDP v2 always shards, so the strategy no_shard becomes optim_grads_params",
     "Remove ddp.data_parallel_sharding_strategy, or use version 1 to shard nothing."},
    {"v1-distopt", PT_WARN, v1_no_distopt,
     "ddp.use_distributed_optimizer optimizer.use_distributed_optimizer ddp.use_megatron_fsdp",
     "use_distributed_optimizer is false, but FSDP's {ddp.inner} shards the optimizer's state",
     "Remove use_distributed_optimizer."},
    {"v1-order", PT_UPSTREAM_LIMIT, v1_order, "dist.use_tp_pp_dp_mapping ddp.use_megatron_fsdp",
     "Megatron's FSDP v1 refuses dist.use_tp_pp_dp_mapping",
     "Remove it: without a pipeline it changes nothing."},
    {"v1-ub", PT_UPSTREAM_LIMIT, v1_buffers,
     "ddp.fsdp_manual_registration ddp.nccl_ub ddp.fsdp_double_buffer",
     "Megatron's manual registration needs nccl_ub, which needs fsdp_double_buffer; it has {*}",
     "Turn on what is missing, or remove these keys: ptrain ignores them."},

    {"one-precision", PT_REFUSE, two_precisions, "mixed_precision.fp32 mixed_precision.bf16",
     "mixed_precision asks for both fp32 and bf16",
     "Turn one of them off."},
    {"one-precision", PT_REFUSE, dtype_alone,
     "model.params_dtype mixed_precision.params_dtype model.bf16",
     "params_dtype is bf16, but bf16 training is off",
     "Set mixed_precision=bf16_mixed, or remove params_dtype."},
    {"optimizer-precision", PT_WARN, optimizer_bf16_unused, "optimizer.bf16 model.bf16",
     "optimizer.bf16 is {optimizer.bf16}, but training follows model.bf16, which is {model.bf16}",
     "Remove optimizer.bf16; mixed_precision=bf16_mixed sets both."},
    {"pao-match", PT_REFUSE, pao_mismatch,
     "optimizer.bf16 model.bf16 optimizer.use_precision_aware_optimizer",
     "the precision-aware optimizer has bf16 {optimizer.bf16}, but the model has {model.bf16}",
     "Remove optimizer.bf16; mixed_precision=bf16_mixed sets both."},
    {"pao-adam", PT_UPSTREAM_LIMIT, pao_not_adam,
     "optimizer.use_precision_aware_optimizer optimizer.optimizer",
     "Megatron's precision-aware optimizer is only Adam, not {optimizer.optimizer}",
     "Set optimizer.use_precision_aware_optimizer=false."},
    {"pao-distopt", PT_UPSTREAM_LIMIT, pao_plain,
     "optimizer.use_precision_aware_optimizer optimizer.use_distributed_optimizer",
     "Megatron's precision-aware optimizer needs the distributed optimizer or FSDP",
     "Set optimizer.use_distributed_optimizer=true."},

    {"graph-legacy", PT_WARN, graph_flags,
     "model.enable_cuda_graph model.external_cuda_graph model.cuda_graph_impl",
     "enable_cuda_graph and external_cuda_graph are older spellings; model.cuda_graph_impl is "
     "{model.cuda_graph_impl}",
     "Remove the older key, and write model.cuda_graph_impl={model.cuda_graph_impl}."},
    {"graph-legacy", PT_WARN, iteration_as_scope,
     "model.cuda_graph_modules model.cuda_graph_scope model.cuda_graph_impl",
     "the scope full_iteration is the older spelling of model.cuda_graph_impl=full_iteration",
     "Remove the scope, and write model.cuda_graph_impl=full_iteration."},
    {"graph-flags", PT_REFUSE, two_graph_flags, "model.enable_cuda_graph model.external_cuda_graph",
     "two kinds of graph are asked for: {*}",
     "Remove both, and set model.cuda_graph_impl."},
    {"graph-local", PT_UPSTREAM_LIMIT, local_graphs, "model.cuda_graph_impl model.enable_cuda_graph",
     "Megatron-Bridge refuses local graphs of single layers",
     "Set model.cuda_graph_impl=transformer_engine, which is the same in ptrain."},
    {"graph-scope", PT_REFUSE, scope_contradicts,
     "model.cuda_graph_modules model.cuda_graph_scope model.cuda_graph_impl",
     "the scope {model.cuda_graph_modules} contradicts model.cuda_graph_impl={model.cuda_graph_impl}",
     "Use full_iteration with no scope, or transformer_engine with attn or mlp."},
    {"graph-off", PT_WARN, scope_unused,
     "model.cuda_graph_modules model.cuda_graph_scope model.cuda_graph_impl",
     "graphs are off, so the scope {model.cuda_graph_modules} has no effect",
     "Set model.cuda_graph_impl, or remove the scope."},
    {"graph-moe-scope", PT_UPSTREAM_LIMIT, scope_absent,
     "model.cuda_graph_modules model.cuda_graph_scope",
     "the scope {model.cuda_graph_modules} names layers that this model does not have",
     "Name only attn and mlp."},
    {"graph-rng", PT_UPSTREAM_LIMIT, no_rng_tracker,
     "model.cuda_graph_impl rng.te_rng_tracker model.use_te_rng_tracker",
     "Megatron's {model.cuda_graph_impl} graphs need its RNG tracker, which ptrain's do not",
     "Set rng.te_rng_tracker=true."},
    {"graph-nan", PT_REFUSE, loss_check_captured,
     "rerun_state_machine.check_for_nan_in_loss model.cuda_graph_impl",
     "the host's check for a non-finite loss cannot be captured in a full_iteration graph",
     "Set rerun_state_machine.check_for_nan_in_loss=false. Such an update is then skipped on the "
     "device, and reported."},
    {"graph-nan-grad", PT_REFUSE, grad_check_captured,
     "ddp.check_for_nan_in_grad model.cuda_graph_impl",
     "the host's check for a non-finite gradient cannot be captured in a full_iteration graph",
     "Set ddp.check_for_nan_in_grad=false. Such an update is then skipped on the device, and "
     "reported."},
    {"graph-optimizer", PT_UPSTREAM_LIMIT, narrow_grads_captured,
     "optimizer.optimizer_cuda_graph ddp.megatron_fsdp_main_grads_dtype",
     "Megatron's FSDP v2 cannot capture a step with {precision.gradients} main gradients and fp32 "
     "main weights",
     "Set ddp.megatron_fsdp_main_grads_dtype=fp32."},

    {"sharp", PT_REFUSE, sharp_off, "dist.sharp_enabled_group dist.use_sharp",
     "SHARP is given the group {dist.sharp_enabled_group}, but is off",
     "Set dist.use_sharp=true, or dist.sharp_enabled_group=null."},
    {"sharp", PT_REFUSE, sharp_without_replicas,
     "dist.sharp_enabled_group ddp.num_distributed_optimizer_instances",
     "SHARP is given the group between instances, and there is only one instance",
     "Set dist.sharp_enabled_group=dp, or raise ddp.num_distributed_optimizer_instances."},

    {"batch", PT_REFUSE, batch_uneven, "train.global_batch_size train.micro_batch_size",
     "a global batch of {train.global_batch_size} does not split into microbatches of "
     "{train.micro_batch_size} on a data axis of {world_size}",
     "Set train.global_batch_size to a multiple of {samples_at_once}."},
    {"batch", PT_REFUSE, eval_batch_uneven,
     "validation.eval_global_batch_size validation.eval_micro_batch_size",
     "an evaluation batch of {validation.eval_global_batch_size} does not split into microbatches "
     "of {validation.eval_micro_batch_size} on a data axis of {world_size}",
     "Set validation.eval_global_batch_size to a multiple of {validation.eval_micro_batch_size} "
     "times {world_size}."},
    {"length", PT_REFUSE, two_lengths, "train.train_samples train.train_iters",
     "the run's length is given twice: {*}",
     "Set one of them to null."},
    {"length", PT_REFUSE, no_length, "train.train_iters train.train_samples",
     "the run has no updates",
     "Set train.train_iters to 1 or more, or train.train_samples to a global batch or more."},
    {"units", PT_REFUSE, units_mixed,
     "scheduler.lr_decay_samples scheduler.lr_warmup_samples scheduler.lr_wsd_decay_samples "
     "scheduler.lr_decay_iters scheduler.lr_warmup_iters scheduler.lr_wsd_decay_iters",
     "the schedule mixes updates and samples: {*}",
     "Use only the _iters keys or only the _samples keys, and set the others to null."},
    {"units", PT_REFUSE, two_warmups,
     "scheduler.lr_warmup_fraction scheduler.lr_warmup_iters scheduler.lr_warmup_samples",
     "the warm-up is given both as a fraction and as a length: {*}",
     "Set one of them to null."},
    {"warmup", PT_WARN, warmup_capped,
     "scheduler.lr_warmup_iters scheduler.lr_warmup_samples scheduler.lr_warmup_fraction "
     "scheduler.lr_decay_iters train.train_iters",
     "a warm-up of {wanted_warmup} samples does not end before the decay, at "
     "{scheduler.lr_decay_steps}, so it is cut to {scheduler.lr_warmup_steps}",
     "Shorten the warm-up, or lengthen the decay."},
    {"wsd-unused", PT_WARN, wsd_unused,
     "scheduler.lr_wsd_decay_iters scheduler.lr_wsd_decay_samples scheduler.lr_decay_style",
     "WSD's tail has no effect on a {scheduler.lr_decay_style} schedule: {*}",
     "Set scheduler.lr_decay_style=WSD, or remove the tail's length."},
    {"max-steps", PT_UPSTREAM_LIMIT, max_steps_short, "scheduler.max_steps train.train_iters",
     "Megatron refuses a schedule of {scheduler.max_steps} updates for a run of {train.train_iters}",
     "Set scheduler.max_steps to at least {train.train_iters}."},
    {"lr-order", PT_REFUSE, min_lr_outside, "optimizer.min_lr optimizer.lr",
     "the final learning rate {optimizer.min_lr} is not between 0 and the peak, {optimizer.lr}",
     "Set optimizer.min_lr between 0 and {optimizer.lr}."},
    {"lr-order", PT_REFUSE, warmup_starts_high, "scheduler.lr_warmup_init optimizer.lr",
     "the warm-up starts at {scheduler.lr_warmup_init}, above the peak of {optimizer.lr}",
     "Set scheduler.lr_warmup_init to at most {optimizer.lr}."},
    {"wd-constant", PT_REFUSE, decay_not_constant,
     "scheduler.start_weight_decay scheduler.end_weight_decay scheduler.weight_decay_incr_style",
     "a constant weight decay cannot go from {scheduler.start_weight_decay} to "
     "{scheduler.end_weight_decay}",
     "Make the two equal, or set scheduler.weight_decay_incr_style to linear or cosine."},
    {"wd-order", PT_UPSTREAM_LIMIT, decay_falls,
     "scheduler.start_weight_decay scheduler.end_weight_decay",
     "Megatron refuses a weight decay that falls, from {scheduler.start_weight_decay} to "
     "{scheduler.end_weight_decay}",
     "Set scheduler.end_weight_decay to at least {scheduler.start_weight_decay}."},
    {"resume-schedule", PT_REFUSE, two_schedules,
     "scheduler.override_opt_param_scheduler scheduler.use_checkpoint_opt_param_scheduler",
     "the configuration's schedule and a checkpoint's cannot both win: {*}",
     "Turn one of them off."},

    {"split", PT_REFUSE, no_training_share, "dataset.split",
     "the split {dataset.split} leaves nothing to train on",
     "Make its first weight positive, or set validation.skip_train=true."},
    {"skip-train", PT_REFUSE, nothing_to_evaluate,
     "validation.skip_train dataset.split validation.eval_iters",
     "training is skipped, and {validation.eval_iters} batches of the split {dataset.split} leave "
     "nothing to evaluate",
     "Give dataset.split a second or third weight, and validation.eval_iters a positive value."},
    {"tokenizer-unused", PT_WARN, tokenizer_unused,
     "tokenizer.tokenizer_type tokenizer.tokenizer_model tokenizer.vocab_file dataset.data_path",
     "a tokenizer is named, but ptrain never runs one, and takes the bytes of text for its "
     "tokens: {*}",
     "Tokenise the text with Megatron-LM's tools/preprocess_data.py and name the result in "
     "dataset.data_path, or set dataset.byte_tokens=true."},
    {"no-data", PT_REFUSE_TO_RUN, no_data, "dataset.data_path dataset.mock",
     "there is no data to run on",
     "Set dataset.data_path, or dataset.mock=true."},
    {"ckpt-paths", PT_REFUSE, model_missing, "checkpoint.pretrained_checkpoint",
     "the folder {checkpoint.pretrained_checkpoint} does not exist or cannot be reached",
     "Download the model, and set checkpoint.pretrained_checkpoint to its folder."},
    {"unseen-path", PT_WARN, data_unseen, "dataset.data_path",
     "{dataset.data_path} cannot be seen from here; no rule was skipped, as only a run reads data",
     "Check that the path exists where the job runs."},
    /* Last, to name all that were skipped. */
    {"unseen-path", PT_WARN, model_unseen, "checkpoint.pretrained_checkpoint",
     "{checkpoint.pretrained_checkpoint} cannot be seen from here, so these rules were skipped: "
     "{skipped_rules}",
     "Check where the folder exists, or copy its config.json to that path."},
};
/* clang-format on */

const int pt_rules_count = PT_LENGTH(pt_rules);
