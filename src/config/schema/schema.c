/* The table of honoured keys and derived values. Checkpoints record rows and choices by their
 * names, so a name that has been released must stay. */
#include "config/schema/schema.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/count.h"
#include "config/signals.h"

typedef const char *const names[PT_MAX_CHOICES];

static names norms = {[PT_LAYER_NORM] = "LayerNorm", [PT_RMS_NORM] = "RMSNorm"};
static names activations = {
    [PT_GELU] = "gelu", [PT_GELU_TANH] = "fast_gelu", [PT_QUICK_GELU] = "quick_gelu",
    [PT_SILU] = "silu", [PT_RELU] = "relu",           [PT_SQUARED_RELU] = "squared_relu"};
static names positions = {[PT_LEARNED_POSITIONS] = "learned_absolute",
                          [PT_ROPE] = "rope",
                          [PT_NO_POSITIONS] = "none",
                          [PT_YARN_POSITIONS] = "yarn"};
static names rope_types = {[false] = "rope", [true] = "yarn"};
static names scores = {
    [PT_SOFTMAX] = "softmax", [PT_SIGMOID] = "sigmoid", [PT_SQRT_SOFTPLUS] = "sqrtsoftplus"};
static names balancing = {[PT_AUX_LOSS] = "aux_loss",
                          [PT_SEQ_AUX_LOSS] = "seq_aux_loss",
                          [PT_NO_BALANCING] = "none",
                          "global_aux_loss",
                          "sinkhorn",
                          "quantile_balancing"};
static names drop_policies = {[false] = "position", [true] = "probs"};
static names families = {[PT_GPT2] = "gpt2",           [PT_LLAMA] = "llama",
                         [PT_MISTRAL] = "mistral",     [PT_QWEN2] = "qwen2",
                         [PT_QWEN3] = "qwen3",         [PT_MIXTRAL] = "mixtral",
                         [PT_QWEN3_MOE] = "qwen3_moe", [PT_DEEPSEEK_V3] = "deepseek_v3"};
static names dtypes = {[PT_F32] = "fp32", [PT_BF16] = "bf16", [PT_F16] = "fp16"};
static names moments = {[PT_F32] = "fp32", [PT_BF16] = "bf16", [PT_F16] = "fp16", [PT_FP8] = "fp8"};
static names masters = {
    [PT_F32] = "fp32", [PT_BF16] = "bf16", [PT_F16] = "fp16", [PT_REMAINDER] = "remainders"};
static names optimizers = {
    [PT_ADAM] = "adam", [PT_SGD] = "sgd", [PT_MUON] = "muon", [PT_DIST_MUON] = "dist_muon"};
static names coefficients = {
    [PT_QUINTIC] = "quintic", [PT_SIMPLE] = "simple", [PT_POLAR_EXPRESS] = "polar_express",
    [PT_CANS] = "cans",       [PT_AOL] = "aol",       [PT_DEEPSEEK_V4] = "deepseekv4"};
static names muon_scales = {[PT_SPECTRAL] = "spectral",
                            [PT_SHAPE_SCALING] = "shape_scaling",
                            [PT_UNIT_RMS_NORM] = "unit_rms_norm"};
static names tp_modes = {
    [PT_DUPLICATED] = "duplicated", [PT_DISTRIBUTED] = "distributed", [PT_BLOCKWISE] = "blockwise"};
static names products = {[PT_MEDIUM_PRODUCTS] = "medium",
                         [PT_HIGH_PRODUCTS] = "high",
                         [PT_HIGHEST_PRODUCTS] = "highest"};
static names refills = {[false] = "on_growth", [true] = "on_clean_step"};
static names fp8_formats = {"false", [PT_ALL_E4M3] = "e4m3", [PT_HYBRID_FP8] = "hybrid"};
static names fp4_formats = {"false", "e2m1"};
static names fp8_recipes = {[PT_DELAYED] = "delayed",
                            [PT_TENSORWISE] = "tensorwise",
                            [PT_MXFP8] = "mxfp8",
                            [PT_BLOCKWISE_RECIPE] = "blockwise"};
static names amax_choices = {[false] = "most_recent", [true] = "max"};
static names decays = {[PT_CONSTANT] = "constant",
                       [PT_LINEAR] = "linear",
                       [PT_COSINE] = "cosine",
                       [PT_INVERSE_SQUARE_ROOT] = "inverse-square-root",
                       [PT_WSD] = "WSD"};
static names tails = {[PT_LINEAR] = "linear",
                      [PT_COSINE] = "cosine",
                      [PT_EXPONENTIAL] = "exponential",
                      [PT_MINUS_SQRT] = "minus_sqrt"};
static names ramps = {[PT_CONSTANT] = "constant", [PT_LINEAR] = "linear", [PT_COSINE] = "cosine"};
static names inner = {[PT_NO_SHARD] = "no_shard",
                      [PT_OPTIM] = "optim",
                      [PT_OPTIM_GRADS] = "optim_grads",
                      [PT_OPTIM_GRADS_PARAMS] = "optim_grads_params"};
static names outer = {[PT_NO_SHARD] = "no_shard", [PT_OPTIM] = "optim"};
static names backends = {[PT_ANY_BACKEND] = "auto",
                         [PT_FLASH] = "flash",
                         [PT_FUSED] = "fused",
                         [PT_UNFUSED] = "unfused",
                         [PT_LOCAL_BACKEND] = "local"};
static names graphs = {[PT_NO_GRAPHS] = "none",
                       [PT_LOCAL_GRAPHS] = "local",
                       [PT_ENGINE_GRAPHS] = "transformer_engine",
                       [PT_ITERATION_GRAPH] = "full_iteration"};
static names determinism = {[PT_DETERMINISM_DEFAULT] = "default",
                            [PT_DETERMINISM_STRICT] = "strict",
                            [PT_DETERMINISM_OFF] = "off"};
static names sharp = {[PT_SHARP_DP] = "dp", [PT_SHARP_DP_REPLICA] = "dp_replica"};
static names scopes = {"attn", "mlp",        "full",           "full_iteration",
                       "moe",  "moe_router", "moe_preprocess", "mamba"};
static names granularities = {[PT_FULL_RECOMPUTE] = "full", [PT_SELECTIVE_RECOMPUTE] = "selective"};
static names methods = {[PT_UNIFORM_RECOMPUTE] = "uniform", [PT_BLOCK_RECOMPUTE] = "block"};
static names modules = {NULL,  "mlp",     "core_attn",      "layernorm",
                        "moe", "moe_act", "shared_experts", "mla_up_proj"};
static names carriers = {[PT_NCCL_BACKEND] = "nccl", [PT_UCC_BACKEND] = "ucc"};
static names blocks = {"attn", "mlp", "core_attn", "layernorm", "moe"};
static names routers = {[PT_SOFTMAX_OF_CHOSEN] = "softmax_of_chosen",
                        [PT_SOFTMAX] = "softmax",
                        [PT_SIGMOID] = "sigmoid",
                        [PT_SQRT_SOFTPLUS] = "sqrtsoftplus"};
static names recipes = {
    [PT_NO_RECIPE] = "none", [PT_DELAYED] = "delayed", [PT_TENSORWISE] = "tensorwise",
    [PT_MXFP8] = "mxfp8",    [PT_NVFP4] = "nvfp4",     [PT_BLOCKWISE_RECIPE] = "blockwise"};
static names strictness = {[PT_ASSUME_OK_UNEXPECTED] = "assume_ok_unexpected",
                           [PT_RAISE_UNEXPECTED] = "raise_unexpected",
                           [PT_RAISE_ALL] = "raise_all",
                           [PT_LOG_UNEXPECTED] = "log_unexpected",
                           [PT_LOG_ALL] = "log_all",
                           [PT_RETURN_UNEXPECTED] = "return_unexpected",
                           [PT_RETURN_ALL] = "return_all",
                           [PT_IGNORE_ALL] = "ignore_all"};

/* clang-format off */
#define STORED(key, field) #key, offsetof(pt_config, field), sizeof(((pt_config *)0)->field)
#define FIELD(key) STORED(key, key)
#define MUON(name) STORED(optimizer.muon_##name, optimizer.muon.name)
/* Checkpoints record these rows under their first name. */
#define QUANTISED(name) STORED(narrow.name, quantised.name)
#define RAW(key) #key, PT_NO_FIELD, 0

#define FLAG PT_FLAG, NULL, NULL
#define TEXT PT_TEXT, NULL, NULL
#define ONE_OF(choices) PT_CHOICE, NULL, choices
#define ANY_OF(choices) PT_CHOICES, NULL, choices
#define WHOLE(range) PT_WHOLE, range, NULL
#define REAL(range) PT_REAL, range, NULL
#define SIZE WHOLE("[1, 2147483647]")
/* Whole numbers are held as doubles, which are exact up to here. */
#define COUNT WHOLE("[0, 9e15]")
#define COUNT_OR_NONE WHOLE("[-1, 9e15]")
#define LENGTH WHOLE("[1, 9e15]")
#define SIZE_OR_0 WHOLE("[0, 2147483647]")
/* Kernels take these in fp32, where they must be neither infinite nor flushed to 0. */
#define POSITIVE REAL("[1.2e-38, 3.4e38]")
#define AMOUNT REAL("[0, 3.4e38]")
#define BELOW_ONE REAL("[0, 1)")
/* Small enough that its products stay finite in fp32. */
#define FACTOR REAL("[0, 1e9]")
/* Both it and its inverse are normal numbers in fp32. */
#define SCALE REAL("[1e-37, 1e37]")
#define FIXED_SCALE REAL("[0, 1e37]")
#define GROWTH REAL("(1, 1e9]")
#define BACKOFF REAL("(0, 1)")
#define MARGIN WHOLE("[0, 64]")
#define HISTORY WHOLE("[1, 65536]")
#define EXPERTS WHOLE("[0, 4096]")
#define CHOSEN WHOLE("[1, 64]")
_Static_assert(PT_MOST_EXPERTS == 4096 && PT_MOST_CHOICES == 64, "the ranges above");

const pt_key pt_schema[] = {
    {RAW(model.transformer), PT_SECTION, NULL, NULL, NULL,
     "More keys of model, as newer saved files nest them."},
    {FIELD(model.num_layers), SIZE, NULL, "Layers; required unless a pattern gives its length."},
    {FIELD(model.hidden_size), SIZE, NULL, "Width of the residual stream; required."},
    {FIELD(model.ffn_hidden_size), SIZE, NULL, "Width of the MLP; by default 4 × hidden_size."},
    {FIELD(model.num_attention_heads), SIZE, NULL, "Query heads; required."},
    {FIELD(model.num_query_groups), SIZE, NULL,
     "Key and value heads; by default one for each query head."},
    {FIELD(model.kv_channels), SIZE, NULL, "Width of a head; by default hidden_size / heads."},
    {FIELD(model.vocab_size), SIZE, NULL,
     "Rows of the embedding; by default tokenizer.vocab_size, padded. 256 suits text read as "
     "bytes."},
    {RAW(model.make_vocab_size_divisible_by), SIZE, "128",
     "Pads tokenizer.vocab_size. A written vocab_size is kept."},
    {RAW(model.should_pad_vocab), FLAG, "false", "Pads a written vocab_size after all."},
    {RAW(model.seq_length), SIZE, NULL,
     "Longest sequence; by default the dataset's, else 1024 or a shorter position table."},
    {FIELD(model.max_position_embeddings), SIZE, NULL,
     "Rows of a learned position table; by default seq_length."},
    {RAW(model.hybrid_layer_pattern), TEXT, NULL,
     "A sublayer a layer: * attention, + latent attention, - MLP, E experts; | ends a chunk. "
     "Quote it in a file."},
    {RAW(model.hybrid_override_pattern), TEXT, NULL, "Older name of hybrid_layer_pattern."},
    {FIELD(model.is_hybrid_model), FLAG, "false",
     "Output projections start at σ/√layers, not σ/√(2·layers)."},
    {FIELD(model.share_embeddings_and_output_weights), FLAG, "true", "Ties the output matrix."},
    {FIELD(model.normalization), ONE_OF(norms), "LayerNorm", "The norm before each sublayer."},
    {FIELD(model.layernorm_epsilon), POSITIVE, "1e-5", "Added to the variance."},
    {FIELD(model.layernorm_zero_centered_gamma), FLAG, "false", "The gain is 1 + γ."},
    {FIELD(model.qk_layernorm), FLAG, "false", "Normalises each query and key head."},
    {FIELD(model.activation_func), ONE_OF(activations), "gelu",
     "gelu is the erf form, and fast_gelu the tanh form."},
    {RAW(model.bias_activation_fusion), FLAG, "false", "Turns gelu into its tanh form."},
    {RAW(model.use_te_activation_func), FLAG, "false", "Also turns gelu into its tanh form."},
    {FIELD(model.gated_linear_unit), FLAG, "false", "Gates the MLP; with silu, SwiGLU."},
    {RAW(model.add_bias_linear), FLAG, "true", "Biases in attention and the MLP."},
    {RAW(model.add_qkv_bias), FLAG, "false", "Biases on queries, keys and values."},
    {FIELD(model.softmax_scale), POSITIVE, NULL,
     "Multiplies attention scores; by default 1/√kv_channels."},
    {RAW(model.window_size), PT_NUMBERS, "[-1, 9e15]", NULL, NULL,
     "[left, 0]: a token attends to itself and so many before it; -1 is all."},
    {RAW(model.window_attn_skip_freq), PT_TREE, NULL, NULL, NULL,
     "Every Nth layer has no window; or a list, with a 1 for each layer that has it."},
    {FIELD(model.hidden_dropout), BELOW_ONE, "0.1", "Dropout on each sublayer's output."},
    {FIELD(model.attention_dropout), BELOW_ONE, "0.1", "Dropout on attention weights."},
    {FIELD(model.embedding_dropout), BELOW_ONE, NULL,
     "Dropout on the embeddings; by default hidden_dropout."},
    {FIELD(model.init_method_std), AMOUNT, "0.02", "Deviation of the initial matrices."},
    {FIELD(model.embedding_init_method_std), AMOUNT, NULL,
     "Deviation of the initial embeddings; by default init_method_std."},
    {RAW(model.init_method), AMOUNT, NULL,
     "A saved normal_, or its std. Stands in for an unwritten init_method_std."},
    {RAW(model.embedding_init_method), AMOUNT, NULL, "The same for embedding_init_method_std."},
    {RAW(model.output_layer_init_method), AMOUNT, NULL, "Recomputed, from init_method_std."},
    {FIELD(model.position_embedding_type), ONE_OF(positions), "learned_absolute", "Positions."},
    {FIELD(model.rotary_base), POSITIVE, "10000", "Base of RoPE's frequencies."},
    {FIELD(model.rotary_percent), REAL("(0, 1]"), "1", "Share of a head that RoPE rotates."},
    {FIELD(model.rotary_interleaved), FLAG, "false", "RoPE pairs neighbours, not halves."},
    {FIELD(model.seq_len_interpolation_factor), POSITIVE, "1", "Divides RoPE's positions."},
    {FIELD(model.rope_scaling), FLAG, "false", "Llama-3 frequency scaling."},
    {FIELD(model.rope_scaling_factor), POSITIVE, "1", "Divides the lowest frequencies."},
    {RAW(model.scale_factor), POSITIVE, NULL, "Older name of rope_scaling_factor."},
    {FIELD(model.low_freq_factor), POSITIVE, "1", "Where Llama-3's blended band starts."},
    {FIELD(model.high_freq_factor), POSITIVE, "4", "Where Llama-3's blended band ends."},
    {FIELD(model.old_context_len), SIZE, "8192", "Context before Llama-3 scaling."},
    {RAW(model.yarn_rotary_scaling_factor), POSITIVE, NULL,
     "F, by which YaRN stretches positions; required with yarn."},
    {RAW(model.yarn_original_max_position_embeddings), SIZE, "4096", "Context before YaRN."},
    {RAW(model.yarn_beta_fast), POSITIVE, "32", "Turns in that context above which none is slowed."},
    {RAW(model.yarn_beta_slow), POSITIVE, "1", "Turns in that context below which all are slowed."},
    {RAW(model.yarn_mscale), FACTOR, "1", "Multiplies cosines and sines by m(x) = 1 + 0.1·x·ln F."},
    {RAW(model.yarn_mscale_all_dim), FACTOR, "0", "Divides them by its own m(x)."},
    {RAW(model.yarn_correction_range_round_to_int), FLAG, "true",
     "Rounds the blended band's ends, in latent attention too."},

    {RAW(model.multi_latent_attention), FLAG, "false",
     "Attention through compressed latents, in every layer."},
    {RAW(model.q_lora_rank), SIZE_OR_0, "512", "Width of the queries' latent; null is none."},
    {RAW(model.kv_lora_rank), SIZE, "512", "Width of the keys' and values' latent."},
    {RAW(model.qk_head_dim), SIZE, "128", "Unrotated width of a latent head's query and key."},
    {RAW(model.qk_pos_emb_head_dim), SIZE, "64", "Rotated width of a latent head's query and key."},
    {RAW(model.v_head_dim), SIZE, "128", "Width of a latent head's value."},
    {RAW(model.rope_type), ONE_OF(rope_types), "yarn", "The rotation of latent attention."},
    {RAW(model.rotary_scaling_factor), POSITIVE, "40", "By how much its YaRN stretches positions."},
    {RAW(model.original_max_position_embeddings), SIZE, "4096", "Context before its YaRN."},
    {RAW(model.beta_fast), POSITIVE, "32", "As yarn_beta_fast, for latent attention."},
    {RAW(model.beta_slow), POSITIVE, "1", "As yarn_beta_slow, for latent attention."},
    {RAW(model.mscale), FACTOR, "1", "As yarn_mscale, for latent attention."},
    {RAW(model.mscale_all_dim), FACTOR, "0",
     "As yarn_mscale_all_dim; m(x)² also multiplies the default softmax_scale, under either "
     "rope_type."},

    {RAW(model.num_moe_experts), EXPERTS, NULL, "Experts in a layer that has them."},
    {RAW(model.moe_layer_freq), PT_TREE, NULL, NULL, "1",
     "Every Nth layer from the first, or a 0 or 1 for each, as a list or as [0]*3+[1]*58."},
    {RAW(model.moe_ffn_hidden_size), SIZE, NULL, "Width of an expert; by default ffn_hidden_size."},
    {RAW(model.moe_shared_expert_intermediate_size), SIZE_OR_0, NULL,
     "Width of an MLP that every token also passes through."},
    {RAW(model.moe_router_topk), CHOSEN, "2", "Experts that a token chooses."},
    {RAW(model.moe_router_score_function), ONE_OF(scores), "softmax",
     "The last two are normalised over the choices, if there are several. Logits are fp32."},
    {RAW(model.moe_router_pre_softmax), FLAG, "false",
     "The softmax spans all experts, not only the chosen."},
    {RAW(model.moe_router_topk_scaling_factor), REAL("[1e-9, 1e9]"), "1", "Multiplies the weights."},
    {RAW(model.moe_router_num_groups), EXPERTS, NULL, "Groups of neighbouring experts."},
    {RAW(model.moe_router_group_topk), EXPERTS, NULL,
     "Groups from which a token chooses. Each scores the sum of its best ⌊top-k / this⌋, at "
     "least one."},
    {RAW(model.moe_router_enable_expert_bias), FLAG, "false",
     "A bias on the choice but not on the weights, which each update moves towards an even load."},
    {RAW(model.moe_router_bias_update_rate), FACTOR, "1e-3", "Its step in each update."},
    {RAW(model.moe_router_load_balancing_type), ANY_OF(balancing), "aux_loss",
     "Balancing losses. Those after none are refused."},
    {RAW(model.moe_aux_loss_coeff), PT_NUMBERS, "[0, 1e9]", NULL, "0", "One for each such loss."},
    {RAW(model.moe_z_loss_coeff), FACTOR, "0", "Strength of the loss on large router logits."},
    {RAW(model.moe_expert_capacity_factor), REAL("(0, 1e9]"), NULL,
     "An expert takes at most this many even shares of a rank's tokens; unset is dropless."},
    {RAW(model.moe_pad_expert_input_to_capacity), FLAG, "false", "Gives dispatch fixed shapes."},
    {RAW(model.moe_token_drop_policy), ONE_OF(drop_policies), "probs",
     "An expert keeps its earliest tokens, or its heaviest."},

    {FIELD(model.attention_backend), ONE_OF(backends), "auto",
     "On a GPU, flash leaves out cuDNN; unfused and local also leave out ptrain's flash kernels, "
     "and so the tensor cores."},
    {RAW(model.deterministic_mode), FLAG, NULL,
     "Unset, ptrain's own work repeats its bits. true also holds NCCL to a repeatable order, and "
     "false allows faster GPU kernels that do not repeat."},
    {FIELD(model.cuda_graph_impl), ONE_OF(graphs), "none",
     "full_iteration is one graph for all microbatches; the other two make one for each block."},
    {RAW(model.cuda_graph_modules), ANY_OF(scopes), "full", "The blocks that are captured."},
    {RAW(model.cuda_graph_scope), ANY_OF(scopes), NULL, "Older name of cuda_graph_modules."},
    {RAW(model.enable_cuda_graph), FLAG, "false", "Older form of cuda_graph_impl=local."},
    {RAW(model.external_cuda_graph), FLAG, "false", "Older form of transformer_engine."},
    {FIELD(model.cuda_graph_warmup_steps), COUNT, "3", "Updates before any capture."},
    {RAW(model.use_te_rng_tracker), FLAG, "false", "Megatron's graphs need it; ours do not."},
    {RAW(model.bf16), FLAG, "false", "bf16 weights and activations over fp32 masters."},
    {RAW(model.fp16), FLAG, "false", "The same in fp16, with loss scaling."},
    {RAW(model.params_dtype), ONE_OF(dtypes), NULL, "Must agree with model.bf16 and model.fp16."},
    {RAW(model.fp8), ONE_OF(fp8_formats), "false", "FP8 linear layers; hybrid has E5M2 gradients."},
    {RAW(model.fp8_recipe), ONE_OF(fp8_recipes), "delayed",
     "How FP8 operands are scaled. blockwise is refused."},
    {RAW(model.fp8_margin), MARGIN, "0", "Powers of two that a delayed scale leaves spare."},
    {RAW(model.fp8_amax_history_len), HISTORY, "1", "Largest values that a delayed scale recalls."},
    {RAW(model.fp8_amax_compute_algo), ONE_OF(amax_choices), "most_recent", "Which of them it uses."},
    {RAW(model.fp8_wgrad), FLAG, "true", "Weights' gradients are FP8 products too."},
    {RAW(model.fp8_param), FLAG, "false", "Copy of ddp.fp8_param_gather."},
    {RAW(model.fp4), ONE_OF(fp4_formats), "false", "NVFP4 linear layers."},
    {RAW(model.fp4_param), FLAG, "false", "Copy of ddp.fp4_param_gather."},
    {RAW(model.first_last_layers_bf16), FLAG, "false", "Keeps the end layers in 16 bits."},
    {RAW(model.num_layers_at_start_in_bf16), SIZE_OR_0, "1", "How many at the start."},
    {RAW(model.num_layers_at_end_in_bf16), SIZE_OR_0, "1", "How many at the end."},

    {FIELD(model.tensor_model_parallel_size), SIZE, "1", "Ranks that share each matrix."},
    {FIELD(model.sequence_parallel), FLAG, "false",
     "Tensor ranks also split the tokens between their products. Always on with experts."},
    {FIELD(model.context_parallel_size), SIZE, "1", "Ranks that share each sequence."},
    {FIELD(model.expert_model_parallel_size), SIZE, "1", "Ranks that share out the experts."},
    {RAW(model.expert_tensor_parallel_size), SIZE, NULL,
     "Ranks that share an expert's matrix; by default 1 if ep > 1, else tp."},
    {FIELD(model.pipeline_model_parallel_size), SIZE, "1", "Stages of the pipeline."},
    {FIELD(model.virtual_pipeline_model_parallel_size), SIZE, NULL,
     "Chunks of layers on a stage; by default 1, or the layout's."},
    {FIELD(model.microbatch_group_size_per_vp_stage), SIZE, NULL,
     "Microbatches in a chunk's turn, if vpp > 1; by default pp."},
    {RAW(model.num_layers_in_first_pipeline_stage), SIZE_OR_0, NULL, "Layers on the first stage."},
    {RAW(model.num_layers_in_last_pipeline_stage), SIZE_OR_0, NULL, "Layers on the last stage."},
    {RAW(model.account_for_embedding_in_pipeline_split), FLAG, "false", "It counts as a layer."},
    {RAW(model.account_for_loss_in_pipeline_split), FLAG, "false", "It counts as a layer."},
    {RAW(model.pipeline_model_parallel_layout), PT_TREE, NULL, NULL, NULL, "Chunks, as in Et*3|t*4L."},
    {RAW(model.pipeline_model_parallel_comm_backend), ONE_OF(carriers), "nccl",
     "NCCL is used either way."},
    {RAW(model.pipeline_dtype), ONE_OF(dtypes), NULL, "With pp > 1, it must be the weights' type."},
    {RAW(model.recompute_granularity), ONE_OF(granularities), NULL, "Recomputes layers, or parts."},
    {FIELD(model.recompute_method), ONE_OF(methods), NULL,
     "For full: all of a chunk's layers in runs (the default), or its first few, one by one."},
    {FIELD(model.recompute_num_layers), SIZE, NULL,
     "The length of a run, or how many; by default 1."},
    {RAW(model.recompute_modules), ANY_OF(modules), "core_attn",
     "For selective. moe_act is always recomputed, and the last two are refused."},
    {RAW(model.moe_layer_recompute), FLAG, "false", "Older form of recompute_modules=[moe]."},
    {FIELD(model.calculate_per_token_loss), FLAG, "true",
     "One mean over an update's unmasked targets. false is Megatron's default, a mean of "
     "microbatches' means."},

    {RAW(mixed_precision.bf16), FLAG, "false", "Replaces model.bf16 and optimizer.bf16."},
    {RAW(mixed_precision.fp16), FLAG, "false", "Replaces model.fp16 and optimizer.fp16."},
    {RAW(mixed_precision.fp32), FLAG, "false", "States that training is in fp32."},
    {RAW(mixed_precision.params_dtype), ONE_OF(dtypes), NULL, "Replaces model.params_dtype."},
    {RAW(mixed_precision.pipeline_dtype), ONE_OF(dtypes), NULL, "Replaces the model's."},
    {RAW(mixed_precision.grad_reduce_in_fp32), FLAG, "true", "Replaces ddp.grad_reduce_in_fp32."},
    {RAW(mixed_precision.loss_scale), FIXED_SCALE, "0", "A fixed loss scale; 0 is dynamic in fp16."},
    {RAW(mixed_precision.initial_loss_scale), SCALE, "4294967296", "Where a dynamic scale starts."},
    {RAW(mixed_precision.min_loss_scale), SCALE, "1", "The least that it falls to."},
    {RAW(mixed_precision.loss_scale_window), LENGTH, "1000", "Clean updates before it grows."},
    {RAW(mixed_precision.hysteresis), LENGTH, "2", "Overflows before it falls."},
    {RAW(mixed_precision.loss_scale_growth_factor), GROWTH, NULL, "Multiplies it as it grows."},
    {RAW(mixed_precision.loss_scale_backoff_factor), BACKOFF, NULL, "Multiplies it as it falls."},
    {RAW(mixed_precision.hysteresis_refill), ONE_OF(refills), NULL,
     "As the scale grows, as in Megatron, or after each clean update, as in NeMo."},
    {RAW(mixed_precision.fp8), ONE_OF(fp8_formats), "false", "FP8 linear layers; hybrid has E5M2 gradients."},
    {RAW(mixed_precision.fp8_recipe), ONE_OF(fp8_recipes), "tensorwise",
     "How FP8 operands are scaled. blockwise is refused."},
    {RAW(mixed_precision.fp8_margin), MARGIN, "0", "Powers of two that a delayed scale leaves spare."},
    {RAW(mixed_precision.fp8_amax_history_len), HISTORY, "1", "Largest values that a delayed scale recalls."},
    {RAW(mixed_precision.fp8_amax_compute_algo), ONE_OF(amax_choices), "most_recent", "Which of them it uses."},
    {RAW(mixed_precision.fp8_wgrad), FLAG, "true",
     "Weights' gradients are FP8 products too. Under FP4 they are always narrow."},
    {RAW(mixed_precision.fp8_param_gather), FLAG, "false", "Replaces the ddp key."},
    {RAW(mixed_precision.fp8_param), FLAG, NULL,
     "Another name of fp8_param_gather; the later of the two wins."},
    {RAW(mixed_precision.fp4), ONE_OF(fp4_formats), "false", "NVFP4 linear layers."},
    {RAW(mixed_precision.fp4_param_gather), FLAG, "false", "Replaces the ddp key."},
    {RAW(mixed_precision.fp4_param), FLAG, NULL, "Another name of fp4_param_gather."},
    {RAW(mixed_precision.first_last_layers_bf16), FLAG, "false", "Keeps the end layers in 16 bits."},
    {RAW(mixed_precision.num_layers_at_start_in_bf16), SIZE_OR_0, "0", "How many at the start."},
    {RAW(mixed_precision.num_layers_at_end_in_bf16), SIZE_OR_0, "0", "How many at the end."},

    {FIELD(optimizer.optimizer), ONE_OF(optimizers), "adam",
     "The update rule. The last two are Muon for matrices and Adam for the rest."},
    {FIELD(optimizer.lr), AMOUNT, NULL, "Peak learning rate; required."},
    {FIELD(optimizer.min_lr), REAL("(-inf, inf)"), "0", "Learning rate after the decay."},
    {FIELD(optimizer.decoupled_lr), AMOUNT, NULL, "Peak rate of the embedding and the output."},
    {FIELD(optimizer.decoupled_min_lr), AMOUNT, NULL,
     "Their rate after the decay; by default min_lr."},
    {RAW(optimizer.param_groups), PT_SECTION, NULL, NULL, NULL,
     "A list of up to 1,024 {match, lr_mult, wd_mult}. The first glob to match a tensor's name "
     "wins."},
    {RAW(optimizer.weight_decay), AMOUNT, "0.01", "Default of the scheduler's weight decays."},
    {FIELD(optimizer.decoupled_weight_decay), FLAG, "true", "AdamW; false decays the gradient."},
    {FIELD(optimizer.apply_wd_to_qk_layernorm), FLAG, "false", "Decays the q and k norms."},
    {FIELD(optimizer.clip_grad), REAL("[-inf, inf]"), "1",
     "Largest global gradient norm; 0 or less is any."},
    {FIELD(optimizer.grad_norm_skip_threshold), REAL("(0, inf]"), "inf", "A larger norm skips the update."},
    {FIELD(optimizer.log_num_zeros_in_grad), FLAG, "false", "Counts the gradient's zeros."},
    {FIELD(optimizer.adam_beta1), BELOW_ONE, "0.9", "Decay of Adam's first moment."},
    {FIELD(optimizer.adam_beta2), BELOW_ONE, "0.999", "Decay of Adam's second moment."},
    {FIELD(optimizer.adam_eps), POSITIVE, "1e-8", "Added to Adam's denominator."},
    {FIELD(optimizer.sgd_momentum), REAL("[0, 1]"), "0.9", "Momentum of SGD."},
    {MUON(momentum), BELOW_ONE, "0.95", "Decay of Muon's momentum."},
    {MUON(nesterov), FLAG, "false", "Muon looks ahead."},
    {RAW(optimizer.muon_use_nesterov), FLAG, NULL, "Older name of muon_nesterov."},
    {MUON(split_qkv), FLAG, "true", "Queries, keys and values are three matrices."},
    {MUON(num_ns_steps), WHOLE("[1, 100]"), "5", "Newton-Schulz steps; under aol, 4 by default."},
    {MUON(coefficient_type), ONE_OF(coefficients), "quintic", "Their coefficients."},
    {MUON(scale_mode), ONE_OF(muon_scales), "spectral", "How a matrix's shape scales its update."},
    {MUON(extra_scale_factor), FACTOR, "1", "Also multiplies that update."},
    {MUON(tp_mode), ONE_OF(tp_modes), "duplicated", "blockwise takes each shard for a matrix."},
    {MUON(expert_tp_mode), ONE_OF(tp_modes), NULL,
     "The same for experts; by default muon_tp_mode."},
    {RAW(optimizer.muon_fp32_matmul_prec), ONE_OF(products), "medium",
     "medium iterates in bf16, the others in fp32. cans diverges in bf16, and so takes high."},
    {FIELD(optimizer.optimizer_cuda_graph), FLAG, "false", "Captures the optimizer's step."},
    {RAW(optimizer.bf16), FLAG, NULL, "Must agree with model.bf16."},
    {RAW(optimizer.fp16), FLAG, NULL, "Must agree with model.fp16."},
    {RAW(optimizer.loss_scale), FIXED_SCALE, "0", "A fixed loss scale; 0 is dynamic in fp16."},
    {RAW(optimizer.initial_loss_scale), SCALE, "4294967296", "Where a dynamic scale starts."},
    {RAW(optimizer.min_loss_scale), SCALE, "1", "The least that it falls to."},
    {RAW(optimizer.loss_scale_window), LENGTH, "1000", "Clean updates before it grows."},
    {RAW(optimizer.hysteresis), LENGTH, "2", "Overflows before it falls."},
    {RAW(optimizer.loss_scale_growth_factor), GROWTH, "2", "Multiplies it as it grows."},
    {RAW(optimizer.loss_scale_backoff_factor), BACKOFF, "0.5", "Multiplies it as it falls."},
    {RAW(optimizer.hysteresis_refill), ONE_OF(refills), "on_growth", "on_clean_step is NeMo's."},
    {RAW(optimizer.use_precision_aware_optimizer), FLAG, "false",
     "Allows remainders. Megatron also needs it for narrow state."},
    {RAW(optimizer.exp_avg_dtype), ONE_OF(moments), "fp32",
     "Type of the first moment, and of SGD's and Muon's momentum."},
    {RAW(optimizer.exp_avg_sq_dtype), ONE_OF(moments), "fp32", "Type of the second moment."},
    {RAW(optimizer.main_params_dtype), ONE_OF(dtypes), "fp32", "Type of the master weights."},
    {RAW(optimizer.main_grads_dtype), ONE_OF(dtypes), "fp32",
     "Only checked: grad_reduce_in_fp32 and FSDP's keys decide."},
    {RAW(optimizer.store_param_remainders), FLAG, "true",
     "A precision-aware master keeps only the 16 bits that its bf16 weight lacks. Not with a "
     "narrow gather."},
    {RAW(optimizer.optimizer_cpu_offload), FLAG, "false", "Keeps state in the host's memory."},
    {RAW(optimizer.optimizer_offload_fraction), REAL("[0, 1]"), "0", "The share that is kept there."},
    {RAW(optimizer.use_layer_wise_distributed_optimizer), FLAG, "false", "Shards the optimizer's state."},
    {RAW(optimizer.use_distributed_optimizer), FLAG, "false",
     "Copy of the ddp key; either true sets both."},
    {RAW(optimizer.overlap_param_gather), FLAG, NULL,
     "Copy of the ddp key; either true sets both."},

    {FIELD(scheduler.lr_decay_style), ONE_OF(decays), "linear", "Shape of the decay."},
    {RAW(scheduler.lr_decay_iters), LENGTH, NULL,
     "Updates until the decay ends; by default the run's."},
    {RAW(scheduler.lr_decay_samples), LENGTH, NULL, "Samples until the decay ends."},
    {RAW(scheduler.lr_warmup_iters), COUNT, "0", "Warm-up in updates."},
    {RAW(scheduler.lr_warmup_samples), COUNT, "0", "Warm-up in samples."},
    {RAW(scheduler.lr_warmup_fraction), REAL("[0, 1]"), NULL, "Warm-up as a share of the decay."},
    {FIELD(scheduler.lr_warmup_init), AMOUNT, "0", "Learning rate at the start of the warm-up."},
    {FIELD(scheduler.lr_wsd_decay_style), ONE_OF(tails), "exponential", "Shape of WSD's tail."},
    {RAW(scheduler.lr_wsd_decay_iters), LENGTH, NULL,
     "WSD's tail in updates; by default the whole decay."},
    {RAW(scheduler.lr_wsd_decay_samples), LENGTH, NULL, "WSD's tail in samples."},
    {RAW(scheduler.max_steps), LENGTH, NULL,
     "Replaces the lengths of both the decay and the weight decay's ramp."},
    {FIELD(scheduler.start_weight_decay), AMOUNT, NULL, "Weight decay at the start."},
    {FIELD(scheduler.end_weight_decay), AMOUNT, NULL, "Weight decay at the end."},
    {FIELD(scheduler.weight_decay_incr_style), ONE_OF(ramps), "constant", "The way between them."},
    {FIELD(scheduler.override_opt_param_scheduler), FLAG, "false",
     "If a checkpoint's schedule differs, this one wins."},
    {FIELD(scheduler.use_checkpoint_opt_param_scheduler), FLAG, "false",
     "The checkpoint's wins. With neither, the run is refused."},
    {FIELD(scheduler.lr_decay_steps), AMOUNT, NULL, "Recomputed, in samples."},
    {FIELD(scheduler.lr_warmup_steps), AMOUNT, NULL, "Recomputed, in samples."},
    {FIELD(scheduler.wsd_decay_steps), AMOUNT, NULL, "Recomputed, in samples."},
    {FIELD(scheduler.wd_incr_steps), AMOUNT, NULL, "Recomputed, in samples."},

    {RAW(ddp.use_distributed_optimizer), FLAG, "false", "Shards the optimizer's state."},
    {FIELD(ddp.use_megatron_fsdp), FLAG, "false", "Turns FSDP on."},
    {RAW(ddp.use_custom_fsdp), FLAG, "false", "Older name of use_megatron_fsdp."},
    {FIELD(ddp.megatron_fsdp_version), COUNT, "1", "1 or 2."},
    {RAW(ddp.data_parallel_sharding_strategy), ONE_OF(inner), NULL,
     "What an FSDP instance shards; by default no_shard in v1, and optim_grads_params in v2."},
    {RAW(ddp.outer_dp_sharding_strategy), ONE_OF(outer), "no_shard", "HSDP, or HFSDP with optim."},
    {FIELD(ddp.num_distributed_optimizer_instances), SIZE, "1", "Size of the outer data axis."},
    {RAW(ddp.grad_reduce_in_fp32), FLAG, "false",
     "Keeps and sums gradients in fp32, not in the weights' type."},
    {FIELD(ddp.reduce_scatter_with_fp32_accumulation), FLAG, "false", "A 16-bit sum rounds once."},
    {RAW(ddp.fp8_param_gather), FLAG, "false", "Gathers weights in FP8."},
    {RAW(ddp.fp4_param_gather), FLAG, "false", "Gathers weights in FP4."},
    {RAW(ddp.megatron_fsdp_main_params_dtype), ONE_OF(dtypes), "fp32",
     "Type of FSDP's masters. A 16-bit type here or in optimizer.main_params_dtype wins."},
    {RAW(ddp.megatron_fsdp_main_grads_dtype), ONE_OF(dtypes), NULL,
     "Type of FSDP's gradients; by default as grad_reduce_in_fp32 says."},
    {RAW(ddp.megatron_fsdp_grad_comm_dtype), ONE_OF(dtypes), NULL,
     "Type in which FSDP sums them over ranks; by default their own."},
    {FIELD(ddp.overlap_grad_reduce), FLAG, NULL,
     "Reduces during the backward pass; by default only under FSDP."},
    {FIELD(ddp.overlap_param_gather), FLAG, NULL,
     "Gathers during the forward pass; by default only under FSDP."},
    {FIELD(ddp.align_param_gather), FLAG, "false", "All stages start a chunk's gather together."},
    {FIELD(ddp.bucket_size), LENGTH, NULL,
     "Elements in a bucket of gradients; by default max(4e7, 1e6 × dp)."},
    {FIELD(ddp.check_for_nan_in_grad), FLAG, "false",
     "A non-finite gradient stops the run. Off under a dynamic loss scale."},
    {RAW(comm_overlap.overlap_grad_reduce), FLAG, NULL,
     "Replaces the ddp key. With this section, the distributed optimizer and dp > 1, it defaults "
     "to true."},
    {RAW(comm_overlap.overlap_param_gather), FLAG, NULL,
     "Replaces the ddp key, with the same default."},
    {RAW(comm_overlap.align_param_gather), FLAG, NULL,
     "Replaces the ddp key, with the same default if pp and vpp are above 1."},
    {RAW(comm_overlap.bucket_size), LENGTH, NULL, "Replaces the ddp key."},
    {RAW(dist.use_megatron_fsdp), FLAG, "false", "Copy of the ddp key."},
    {FIELD(dist.use_tp_pp_dp_mapping), FLAG, "false",
     "Ranks count through tp, cp, pp, dp, not tp, cp, dp, pp."},
    {FIELD(dist.distributed_timeout_minutes), REAL("(0, 1e6]"), "10", "Longest wait for a peer."},
    {FIELD(dist.nccl_communicator_config_path), TEXT, NULL, "A YAML file of NCCL's options by group."},
    {FIELD(dist.high_priority_stream_groups), PT_NAMES, NULL, NULL, NULL, "Groups whose stream goes first."},
    {FIELD(dist.use_sharp), FLAG, "false", "Sums gradients in the network's switches."},
    {FIELD(dist.sharp_enabled_group), ONE_OF(sharp), NULL,
     "Within instances (the default), or between them."},
    {RAW(env_vars), PT_SECTION, NULL, NULL, NULL,
     "Environment variables, set before CUDA and NCCL start. One that is already set wins."},

    {FIELD(train.micro_batch_size), SIZE, NULL, "Samples that a rank takes at a time; required."},
    {FIELD(train.global_batch_size), SIZE, NULL, "Samples in an update, over all ranks; required."},
    {RAW(train.decrease_batch_size_if_needed), FLAG, "false",
     "Rounds the batch down to a multiple of microbatch × dp, for schedules too."},
    {FIELD(train.train_iters), COUNT, NULL,
     "Length of the run in updates. This or train_samples is required."},
    {FIELD(train.train_samples), COUNT, NULL, "Length of the run in samples."},
    {FIELD(train.iterations_to_skip), PT_UPDATES, NULL, NULL, NULL,
     "Updates, from 1, whose samples are passed over. Weights and schedule stay as they are."},
    {FIELD(train.exit_interval), COUNT, "0", "Stops at an update whose number this divides."},
    {FIELD(train.exit_duration_in_mins), AMOUNT, "0",
     "Saves, and stops with status 75, after this long; 0 is never."},
    {FIELD(train.exit_signal_handler), FLAG, "true",
     "SIGTERM, SIGINT, SIGHUP and the like save and stop the run."},
    {RAW(train.exit_signal), ONE_OF(pt_signal_names), "SIGTERM",
     "One more signal that does so, by name or number."},
    {FIELD(train.check_weight_hash_across_dp_replicas_interval), COUNT, "0",
     "Updates between checks that replicas hold the same weights."},
    {RAW(train.eval_iters), COUNT, NULL, "Replaces the validation key."},
    {RAW(train.eval_interval), COUNT, NULL, "Replaces the validation key."},
    {RAW(train.skip_train), FLAG, NULL, "Replaces the validation key."},
    {FIELD(validation.eval_iters), COUNT, "100", "Batches in an evaluation."},
    {FIELD(validation.eval_interval), COUNT, "0", "Updates between evaluations."},
    {FIELD(validation.eval_micro_batch_size), SIZE, NULL,
     "Microbatch of an evaluation; by default training's."},
    {FIELD(validation.eval_global_batch_size), SIZE, NULL,
     "Batch of an evaluation; by default training's."},
    {FIELD(validation.skip_train), FLAG, "false",
     "Only evaluates, and needs no learning rate or length."},

    {FIELD(dataset.data_path), PT_SOURCE, NULL, NULL, NULL,
     "Text, a .bin/.idx prefix, a shard, or a folder or glob of them; or a blend of such sources."},
    {RAW(dataset.blend), PT_SOURCE, NULL, NULL, NULL,
     "Another name of data_path, which Bridge writes as [paths, weights]."},
    {FIELD(dataset.blend_per_split), PT_SOURCES, NULL, NULL, NULL,
     "Whole sources for training, validation and test, in the place of data_path and split."},
    {FIELD(dataset.mock), FLAG, "false", "Made-up tokens, where there is no data_path."},
    {FIELD(dataset.seq_length), SIZE, NULL, "The length that is trained; by default the model's."},
    {RAW(dataset.sequence_length), SIZE, NULL, "Older name of seq_length."},
    {RAW(dataset.split), PT_NUMBERS, "[0, 1e300]", NULL, "100,0,0", "Train, valid, test weights."},
    {FIELD(dataset.shuffle), FLAG, "true", "Shuffles the samples of each epoch."},
    {FIELD(dataset.random_seed), COUNT, NULL, "Seed of the shuffle; by default rng.seed."},
    {FIELD(dataset.byte_tokens), FLAG, "false", "Allows bytes where a tokenizer is expected."},
    {FIELD(dataset.eod_id), WHOLE("[0, 2147483647]"), NULL,
     "The end-of-document token; by default an imported model's first eos_token_id, or a "
     "NullTokenizer's last id."},
    {FIELD(dataset.eod_mask_loss), FLAG, "false", "No loss where the input ends a document."},
    {FIELD(dataset.reset_position_ids), FLAG, "false", "Positions start from 0 in each document."},
    {FIELD(dataset.reset_attention_mask), FLAG, "false", "A token attends only to its own document."},
    {FIELD(dataset.pad_id), WHOLE("[-1, 2147483647]"), NULL,
     "No loss where this is the target; by default the tokenizer's own pad token. -1 is none."},
    {FIELD(dataset.allow_data_change), FLAG, "false",
     "Resumes although samples may repeat, or pass between training and the held-out data."},
    {FIELD(dataset.allow_other_tokenizer), FLAG, "false",
     "Accepts a corpus that was made with another tokenizer than the model's."},
    {FIELD(dataset.allow_eod_mismatch), FLAG, "false",
     "Accepts masks and resets although eod_id does not mark the ends of a source's documents."},
    {FIELD(tokenizer.tokenizer_model), TEXT, NULL,
     "If it is a Hugging Face folder: the model's tokenizer, which a corpus must match."},
    {RAW(tokenizer.vocab_size), SIZE, NULL,
     "Tokens, before padding. Only NullTokenizer and TikTokenizer read it, or no named type."},
    {RAW(tokenizer.use_tokenizer_vocab_size), FLAG, "false",
     "tokenizer.vocab_size, padded, replaces a written model.vocab_size."},
    {RAW(tokenizer.tokenizer_type), TEXT, NULL,
     "NullTokenizer's last id ends a document. ptrain never tokenises."},

    {FIELD(checkpoint.save), TEXT, NULL,
     "The folder of the run's own checkpoints. Repeating the command resumes from the newest."},
    {FIELD(checkpoint.load), TEXT, NULL,
     "Checkpoints to begin from. Once the run has its own, it resumes those."},
    {RAW(checkpoint.pretrained_checkpoint), TEXT, NULL,
     "Weights to start from: a Hugging Face folder, or ptrain's checkpoints, which supply no "
     "architecture."},
    {FIELD(checkpoint.save_interval), COUNT, "0",
     "Updates between checkpoints. The end of the run and an early stop always save."},
    {FIELD(checkpoint.save_interval_in_mins), AMOUNT, NULL,
     "Also saves once this long has passed since the last checkpoint; 0 is never. By default 30, "
     "unless save_interval is written."},
    {FIELD(checkpoint.most_recent_k), COUNT_OR_NONE, "-1", "Checkpoints that are kept; -1 is all."},
    {FIELD(checkpoint.ckpt_step), COUNT_OR_NONE, "-1", "The update to load, once; -1 is the newest."},
    {FIELD(checkpoint.async_save), FLAG, "false", "Writes a snapshot while training goes on."},
    {FIELD(checkpoint.finetune), FLAG, "false",
     "Takes only the weights of what is loaded, and starts at update 0."},
    {FIELD(checkpoint.save_optim), FLAG, "true", "Saves the optimizer's state."},
    {FIELD(checkpoint.load_optim), FLAG, "true", "Loads the optimizer's state. False acts once."},
    {FIELD(checkpoint.exit_on_missing_checkpoint), FLAG, "false",
     "Refuses to run if there is nothing to resume."},
    {FIELD(checkpoint.dist_ckpt_strictness), ONE_OF(strictness), "assume_ok_unexpected",
     "The first three refuse tensors that only the model has, and the others seed them. The "
     "default and raise_all also refuse those that only the checkpoint has."},

    {FIELD(logger.log_interval), COUNT, "100", "Updates between log lines."},
    {FIELD(logger.log_throughput), FLAG, "false", "Adds TFLOP/s to the log line."},
    {RAW(logger.log_num_zeros_in_grad), FLAG, "false", "Copy of the optimizer key."},
    {FIELD(logger.peak_tflops), POSITIVE, NULL,
     "A rank's peak, for the metrics' mfu. By default a known GPU's, or the cores' as measured."},
    {FIELD(logger.metrics_path), TEXT, NULL, "A JSON Lines file with a line an update."},
    {FIELD(logger.tensorboard_dir), TEXT, NULL, "A folder for TensorBoard's event files."},
    {FIELD(logger.tensorboard_log_interval), COUNT, "1", "Updates between their points."},
    {FIELD(logger.log_loss_scale_to_tensorboard), FLAG, "true", "Adds loss-scale to them."},
    {FIELD(logger.log_world_size_to_tensorboard), FLAG, "false", "Adds world-size."},
    {FIELD(logger.log_timers_to_tensorboard), FLAG, "false", "Adds iteration-time."},
    {FIELD(logger.log_throughput_to_tensorboard), FLAG, "false", "Adds TFLOP/s."},
    {FIELD(logger.log_validation_ppl_to_tensorboard), FLAG, "false", "Adds perplexities."},
    {FIELD(rng.seed), LENGTH, "1234", "Seed of the initial weights and of dropout."},
    {RAW(rng.te_rng_tracker), FLAG, "false", "Copy of model.use_te_rng_tracker."},
    {FIELD(rerun_state_machine.check_for_nan_in_loss), FLAG, "true", "A non-finite loss is fatal."},

    {FIELD(model.family), ONE_OF(families), NULL, NULL},
    {FIELD(model.graphed_modules), ANY_OF(blocks), NULL, NULL},
    {FIELD(model.recomputed_modules), ANY_OF(blocks), NULL, NULL},
    {FIELD(dataset.has_pad_id), FLAG, NULL, NULL},
    {FIELD(model.has_padding_token), FLAG, NULL, NULL},
    {FIELD(model.padding_token), COUNT, NULL, NULL},
    {FIELD(model.qkv_bias), FLAG, NULL, NULL},
    {FIELD(model.attention_output_bias), FLAG, NULL, NULL},
    {FIELD(model.mlp_bias), FLAG, NULL, NULL},
    {FIELD(model.window), COUNT, NULL, NULL},
    {FIELD(model.windowed_layers), TEXT, NULL, NULL},
    {FIELD(model.n_unused_layers), SIZE_OR_0, NULL, NULL},
    {FIELD(model.yarn.factor), AMOUNT, NULL, NULL},
    {FIELD(model.yarn.beta_fast), AMOUNT, NULL, NULL},
    {FIELD(model.yarn.beta_slow), AMOUNT, NULL, NULL},
    {FIELD(model.yarn.original_context), COUNT, NULL, NULL},
    {FIELD(model.yarn.rounds_range), FLAG, NULL, NULL},
    {FIELD(model.yarn.amplitude), AMOUNT, NULL, NULL},
    {FIELD(model.latent.q_lora_rank), COUNT, NULL, NULL},
    {FIELD(model.latent.kv_lora_rank), COUNT, NULL, NULL},
    {FIELD(model.latent.qk_head_dim), COUNT, NULL, NULL},
    {FIELD(model.latent.qk_pos_emb_head_dim), COUNT, NULL, NULL},
    {FIELD(model.latent.v_head_dim), COUNT, NULL, NULL},
    {FIELD(model.latent.norm_epsilon), AMOUNT, NULL, NULL},
    {FIELD(model.moe.n_experts), COUNT, NULL, NULL},
    {FIELD(model.moe.ffn_hidden_size), COUNT, NULL, NULL},
    {FIELD(model.moe.shared_hidden_size), COUNT, NULL, NULL},
    {FIELD(model.moe.routing.function), ONE_OF(routers), NULL, NULL},
    {FIELD(model.moe.routing.top_k), COUNT, NULL, NULL},
    {FIELD(model.moe.routing.n_groups), COUNT, NULL, NULL},
    {FIELD(model.moe.routing.top_groups), COUNT, NULL, NULL},
    {FIELD(model.moe.routing.group_best), COUNT, NULL, NULL},
    {FIELD(model.moe.routing.normalised), FLAG, NULL, NULL},
    {FIELD(model.moe.routing.scale), AMOUNT, NULL, NULL},
    {FIELD(model.moe.has_expert_bias), FLAG, NULL, NULL},
    {FIELD(model.moe.bias_update_rate), AMOUNT, NULL, NULL},
    {FIELD(model.moe.aux_coeff), AMOUNT, NULL, NULL},
    {FIELD(model.moe.seq_aux_coeff), AMOUNT, NULL, NULL},
    {FIELD(model.moe.z_coeff), AMOUNT, NULL, NULL},
    {FIELD(model.moe.capacity_factor), AMOUNT, NULL, NULL},
    {FIELD(model.moe.pads_to_capacity), FLAG, NULL, NULL},
    {FIELD(model.moe.keeps_heaviest), FLAG, NULL, NULL},
    {STORED(expert_slices, model.expert_tensor_parallel_size), COUNT, NULL, NULL},
    {FIELD(ddp.inner), ONE_OF(inner), NULL, NULL},
    {FIELD(ddp.outer), ONE_OF(outer), NULL, NULL},
    {FIELD(precision.weights), ONE_OF(dtypes), NULL, NULL},
    {FIELD(precision.gradients), ONE_OF(dtypes), NULL, NULL},
    {FIELD(precision.wire), ONE_OF(dtypes), NULL, NULL},
    {FIELD(precision.master), ONE_OF(masters), NULL, NULL},
    {FIELD(precision.m), ONE_OF(moments), NULL, NULL},
    {FIELD(precision.v), ONE_OF(moments), NULL, NULL},
    {FIELD(optimizer.has_decoupled_lr), FLAG, NULL, NULL},
    {FIELD(optimizer.offload_fraction), AMOUNT, NULL, NULL},
    {FIELD(optimizer.muon.dtype), ONE_OF(dtypes), NULL, NULL},
    {FIELD(optimizer.scaler.initial_scale), AMOUNT, NULL, NULL},
    {FIELD(optimizer.scaler.min_scale), AMOUNT, NULL, NULL},
    {FIELD(optimizer.scaler.growth_factor), AMOUNT, NULL, NULL},
    {FIELD(optimizer.scaler.backoff_factor), AMOUNT, NULL, NULL},
    {FIELD(optimizer.scaler.window), COUNT, NULL, NULL},
    {FIELD(optimizer.scaler.hysteresis), COUNT, NULL, NULL},
    {FIELD(optimizer.scaler.refills_when_clean), FLAG, NULL, NULL},
    {QUANTISED(recipe), ONE_OF(recipes), NULL, NULL},
    {QUANTISED(hybrid), FLAG, NULL, NULL},
    {QUANTISED(wgrad), FLAG, NULL, NULL},
    {QUANTISED(param_gather), FLAG, NULL, NULL},
    {QUANTISED(margin), COUNT, NULL, NULL},
    {QUANTISED(amax_history_len), COUNT, NULL, NULL},
    {QUANTISED(amax_is_largest), FLAG, NULL, NULL},
    {QUANTISED(wide_at_start), COUNT, NULL, NULL},
    {QUANTISED(wide_at_end), COUNT, NULL, NULL},
    {STORED(train.exit_signal_number, train.exit_signal), SIZE_OR_0, NULL, NULL},
    {STORED(checkpoint.pretrained_model, checkpoint.pretrained_checkpoint), TEXT, NULL, NULL},
    {FIELD(checkpoint.pretrained_run), TEXT, NULL, NULL},
    {FIELD(determinism), ONE_OF(determinism), NULL, NULL},
    {FIELD(world_size), SIZE, NULL, NULL},
    {RAW(model_ranks), COUNT, NULL, NULL},
    {RAW(expert_ranks), COUNT, NULL, NULL},
    {RAW(dp), COUNT, NULL, NULL},
    {RAW(dp_cp), COUNT, NULL, NULL},
    {RAW(edp), COUNT, NULL, NULL},
    {RAW(context_pieces), COUNT, NULL, NULL},
    {RAW(sequence_pieces), COUNT, NULL, NULL},
    {RAW(chunks), COUNT, NULL, NULL},
    {RAW(written_chunks), COUNT, NULL, NULL},
    {RAW(written_layers), COUNT, NULL, NULL},
    {RAW(counted_layers), COUNT, NULL, NULL},
    {RAW(end_stages), COUNT, NULL, NULL},
    {RAW(end_layers), COUNT, NULL, NULL},
    {RAW(train_microbatches), COUNT, NULL, NULL},
    {RAW(has_attention), FLAG, NULL, NULL},
    {RAW(has_latents), FLAG, NULL, NULL},
    {RAW(has_mlp), FLAG, NULL, NULL},
    {RAW(has_experts), FLAG, NULL, NULL},
    {RAW(eligible_experts), AMOUNT, NULL, NULL},
    {RAW(samples_at_once), LENGTH, NULL, NULL},
    {RAW(microbatches), COUNT, NULL, NULL},
    {RAW(sublayers), COUNT, NULL, NULL},
    {RAW(rotary_width), COUNT, NULL, NULL},
    {RAW(wanted_warmup), AMOUNT, NULL, NULL},
    {RAW(skipped_rules), TEXT, NULL, NULL},
    {RAW(unseen_data), TEXT, NULL, NULL},
    {RAW(json_data), TEXT, NULL, NULL},
    {RAW(text_data), TEXT, NULL, NULL},
    {RAW(imported.sliding_window), LENGTH, NULL, NULL},
    {RAW(imported.yarn_amplitude), POSITIVE, NULL, NULL},
    {RAW(imported.latent_epsilon), POSITIVE, NULL, NULL},
    {RAW(imported.normalised), FLAG, NULL, NULL},
    {RAW(imported.eos_token_id), WHOLE("[-9e15, 9e15]"), NULL, NULL},
    {RAW(imported.pad_token_id), WHOLE("[-9e15, 9e15]"), NULL, NULL},
};
/* clang-format on */

const int pt_schema_count = PT_LENGTH(pt_schema);

const char *const pt_renamed_keys[PT_RENAMED_COUNT][2] = {
    {"dataset.data_path", "dataset.blend"},
    {"dataset.seq_length", "dataset.sequence_length"},
    {"model.hybrid_layer_pattern", "model.hybrid_override_pattern"},
    {"model.rope_scaling_factor", "model.scale_factor"},
    {"model.cuda_graph_modules", "model.cuda_graph_scope"},
    {"optimizer.muon_nesterov", "optimizer.muon_use_nesterov"},
};

/* Every formula and rule finds its keys by name, thousands of times in a load. */
static const pt_key *sorted[PT_LENGTH(pt_schema)];

static int by_name(const void *left, const void *right)
{
    return strcmp((*(const pt_key *const *)left)->name, (*(const pt_key *const *)right)->name);
}

static void sort_keys(void)
{
    for (int i = 0; i < pt_schema_count; i++)
        sorted[i] = &pt_schema[i];
    qsort(sorted, PT_LENGTH(sorted), sizeof(const pt_key *), by_name);
}

const pt_key *pt_schema_find(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, sort_keys);
    const pt_key *wanted = &(pt_key){.name = name};
    const pt_key **found =
        bsearch(&wanted, sorted, PT_LENGTH(sorted), sizeof(const pt_key *), by_name);
    return found ? *found : NULL;
}
