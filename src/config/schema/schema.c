/* The table of honoured keys and derived values. Checkpoints record rows and choices by their
 * names, so a name that has been released must stay. */
#include "config/schema/schema.h"

#include <math.h>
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
static names inner_strategies = {[PT_NO_SHARD] = "no_shard",
                                 [PT_OPTIM] = "optim",
                                 [PT_OPTIM_GRADS] = "optim_grads",
                                 [PT_OPTIM_GRADS_PARAMS] = "optim_grads_params"};
static names outer_strategies = {[PT_NO_SHARD] = "no_shard", [PT_OPTIM] = "optim"};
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
#define ARCHITECTURE .role = PT_ROLE_ARCHITECTURE
#define TENSORS .role = PT_ROLE_TENSORS
#define POSITIONS .role = PT_ROLE_POSITIONS
#define TRAINING .role = PT_ROLE_TRAINING
#define DATA .role = PT_ROLE_DATA
#define LAYOUT .role = PT_ROLE_LAYOUT
#define OPERATION .role = PT_ROLE_OPERATION
#define INTERMEDIATE .role = PT_ROLE_INTERMEDIATE

/* FIELD is a key with a field of its own name in pt_config. RAW is a key that has no field, and
 * from which resolving computes other rows. */
#define STORED(key, field) \
    .name = #key, .offset = offsetof(pt_config, field), .bytes = sizeof(((pt_config *)0)->field)
#define FIELD(key) STORED(key, key)
#define MUON(field) STORED(optimizer.muon_##field, optimizer.muon.field)
/* Checkpoints record these rows under the prefix "narrow". */
#define QUANTISED(field) STORED(narrow.field, quantised.field)
#define RAW(key) .name = #key, .offset = PT_NO_FIELD

#define FLAG .type = PT_FLAG
#define TEXT .type = PT_TEXT
#define ONE_OF(list) .type = PT_CHOICE, .choices = (list)
#define ANY_OF(list) .type = PT_CHOICES, .choices = (list)
#define WHOLE(interval) .type = PT_WHOLE, .range = (interval)
#define REAL(interval) .type = PT_REAL, .range = (interval)
#define NUMBERS(interval) .type = PT_NUMBERS, .range = (interval)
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
    {OPERATION, RAW(model.transformer), .type = PT_SECTION,
     .help = "More keys of the model section, which newer Megatron-Bridge files nest here."},
    {TENSORS, FIELD(model.num_layers), SIZE,
     .help = "Number of transformer layers. Required, unless hybrid_layer_pattern gives it."},
    {ARCHITECTURE, FIELD(model.hidden_size), SIZE,
     .help = "Hidden size: the width of the residual stream. Required."},
    {ARCHITECTURE, FIELD(model.ffn_hidden_size), SIZE, .needs = PT_HAS_DENSE,
     .help = "Intermediate size of the MLP; by default 4 × hidden_size."},
    {ARCHITECTURE, FIELD(model.num_attention_heads), SIZE, .needs = PT_HAS_ATTENTION,
     .help = "Number of attention (query) heads. Required."},
    {ARCHITECTURE, FIELD(model.num_query_groups), SIZE, .needs = PT_HAS_ATTENTION,
     .help = "Number of key and value heads, for grouped-query attention (GQA); by default one "
             "for each query head."},
    {ARCHITECTURE, FIELD(model.kv_channels), SIZE, .needs = PT_HAS_ATTENTION,
     .help = "Head dimension; by default hidden_size / num_attention_heads."},
    {ARCHITECTURE, FIELD(model.vocab_size), SIZE,
     .source = "tokenizer.vocab_size model.make_vocab_size_divisible_by",
     .help = "Vocabulary size; by default tokenizer.vocab_size, padded. Use 256 for text that is "
             "read as bytes."},
    {ARCHITECTURE, RAW(model.make_vocab_size_divisible_by), SIZE, .fallback = "128",
     .help = "Pads tokenizer.vocab_size to a multiple of this. A written vocab_size is not "
             "padded."},
    {ARCHITECTURE, RAW(model.should_pad_vocab), FLAG, .fallback = "false",
     .help = "Pads a written vocab_size too."},
    {DATA, RAW(model.seq_length), SIZE,
     .help = "Longest sequence (context length); by default dataset.seq_length, or else 1024 or "
             "a shorter position table."},
    {ARCHITECTURE, FIELD(model.max_position_embeddings), SIZE, .needs = PT_HAS_POSITION_TABLE,
     .help = "Number of learned position embeddings; by default seq_length."},
    {TENSORS, RAW(model.hybrid_layer_pattern), TEXT,
     .help = "One symbol for each layer: * is attention, + latent attention, - an MLP and E "
             "experts, and | ends a pipeline chunk. Quote it in a file."},
    {TENSORS, RAW(model.hybrid_override_pattern), TEXT, .alias_of = "model.hybrid_layer_pattern",
     .help = "Older name of hybrid_layer_pattern."},
    {TRAINING, FIELD(model.is_hybrid_model), FLAG, .fallback = "false",
     .help = "Initialises output projections with σ/√layers instead of σ/√(2·layers)."},
    {TENSORS, FIELD(model.share_embeddings_and_output_weights), FLAG, .fallback = "true",
     .help = "Ties the output layer's weights to the word embeddings."},
    {ARCHITECTURE, FIELD(model.normalization), ONE_OF(norms), .fallback = "LayerNorm",
     .help = "The norm before each sublayer."},
    {ARCHITECTURE, FIELD(model.layernorm_epsilon), POSITIVE, .fallback = "1e-5",
     .help = "The epsilon that LayerNorm and RMSNorm add to the variance."},
    {ARCHITECTURE, FIELD(model.layernorm_zero_centered_gamma), FLAG, .fallback = "false",
     .help = "Norms multiply by 1 + γ instead of γ."},
    {TENSORS, FIELD(model.qk_layernorm), FLAG, .fallback = "false", .needs = PT_HAS_ATTENTION,
     .help = "QK norm: normalises each query and key head."},
    {ARCHITECTURE, FIELD(model.activation_func), ONE_OF(activations), .fallback = "gelu",
     .needs = PT_HAS_ANY_MLP, .source = "model.bias_activation_fusion",
     .help = "The MLP's activation. gelu is the exact (erf) form, and fast_gelu the tanh "
             "approximation."},
    {ARCHITECTURE, RAW(model.bias_activation_fusion), FLAG, .fallback = "false",
     .help = "Turns gelu into its tanh approximation, as Megatron's fused kernel does."},
    {ARCHITECTURE, RAW(model.use_te_activation_func), FLAG, .fallback = "false",
     .help = "Turns gelu into its tanh approximation, as Transformer Engine does."},
    {ARCHITECTURE, FIELD(model.gated_linear_unit), FLAG, .fallback = "false",
     .needs = PT_HAS_ANY_MLP,
     .help = "Makes the MLP a gated linear unit: SwiGLU with silu, GEGLU with gelu."},
    {TENSORS, RAW(model.add_bias_linear), FLAG, .fallback = "true",
     .help = "Adds biases to the linear layers of attention and the MLP."},
    {TENSORS, RAW(model.add_qkv_bias), FLAG, .fallback = "false",
     .help = "Adds biases to the query, key and value projections."},
    {ARCHITECTURE, FIELD(model.softmax_scale), POSITIVE, .needs = PT_HAS_ATTENTION,
     .source = "model.mscale_all_dim",
     .help = "Multiplies attention scores; by default 1/√kv_channels."},
    {POSITIONS, RAW(model.window_size), NUMBERS("[-1, 9e15]"),
     .help = "Sliding-window attention. With [N, 0] a token attends to itself and the N before "
             "it; -1 is all of them."},
    {POSITIONS, RAW(model.window_attn_skip_freq), .type = PT_TREE,
     .help = "With N, every Nth layer has full attention. A list has a 1 for each layer with the "
             "sliding window."},
    {TRAINING, FIELD(model.hidden_dropout), BELOW_ONE, .fallback = "0.1", .is_imported = true,
     .help = "Dropout on each sublayer's output."},
    {TRAINING, FIELD(model.attention_dropout), BELOW_ONE, .fallback = "0.1", .is_imported = true,
     .help = "Dropout on attention weights."},
    {TRAINING, FIELD(model.embedding_dropout), BELOW_ONE, .is_imported = true,
     .help = "Dropout on the embeddings; by default hidden_dropout."},
    {TRAINING, FIELD(model.init_method_std), AMOUNT, .fallback = "0.02", .is_imported = true,
     .help = "Standard deviation of the initial weights."},
    {TRAINING, FIELD(model.embedding_init_method_std), AMOUNT,
     .help = "Standard deviation of the initial embeddings; by default init_method_std."},
    {TRAINING, RAW(model.init_method), AMOUNT,
     .help = "A saved file's normal_ initialiser, or its standard deviation. It is used if "
             "init_method_std is not written."},
    {TRAINING, RAW(model.embedding_init_method), AMOUNT,
     .help = "As init_method, for embedding_init_method_std."},
    {TRAINING, RAW(model.output_layer_init_method), AMOUNT,
     .help = "Accepted from saved files, and recomputed from init_method_std."},
    {ARCHITECTURE, FIELD(model.position_embedding_type), ONE_OF(positions),
     .n_resolved_choices = PT_YARN_POSITIONS, .fallback = "learned_absolute",
     .help = "How positions are encoded: a learned table, rotary embeddings (RoPE), not at all, "
             "or RoPE with YaRN."},
    {POSITIONS, FIELD(model.rotary_base), POSITIVE, .fallback = "10000", .needs = PT_HAS_ROTATION,
     .help = "Base of RoPE's frequencies (rope_theta)."},
    {POSITIONS, FIELD(model.rotary_percent), REAL("(0, 1]"), .fallback = "1",
     .needs = PT_HAS_ROTATION, .help = "Fraction of each head that RoPE rotates."},
    {POSITIONS, RAW(model.no_rope_freq), .type = PT_TREE,
     .help = "NoPE layers. With N, every Nth layer has no RoPE. A list has a 1 for each layer "
             "without it."},
    {POSITIONS, FIELD(model.rotary_interleaved), FLAG, .fallback = "false",
     .needs = PT_HAS_ROTATION,
     .help = "RoPE rotates pairs of neighbouring channels instead of the two halves of a head."},
    {POSITIONS, FIELD(model.seq_len_interpolation_factor), POSITIVE, .fallback = "1",
     .needs = PT_HAS_ROTATION,
     .help = "Linear RoPE scaling (position interpolation): divides each position."},
    {POSITIONS, FIELD(model.rope_scaling), FLAG, .fallback = "false", .needs = PT_HAS_ROTATION,
     .help = "Turns on Llama 3's RoPE scaling."},
    {POSITIONS, FIELD(model.rope_scaling_factor), POSITIVE, .fallback = "1",
     .needs = PT_HAS_LLAMA3,
     .help = "Factor by which Llama 3's scaling divides the lowest frequencies."},
    {POSITIONS, RAW(model.scale_factor), POSITIVE, .alias_of = "model.rope_scaling_factor",
     .help = "Older name of rope_scaling_factor."},
    {POSITIONS, FIELD(model.low_freq_factor), POSITIVE, .fallback = "1",
     .needs = PT_HAS_LLAMA3_BANDS,
     .help = "Where the band of frequencies that Llama 3's scaling interpolates starts."},
    {POSITIONS, FIELD(model.high_freq_factor), POSITIVE, .fallback = "4",
     .needs = PT_HAS_LLAMA3_BANDS,
     .help = "Where the band of frequencies that Llama 3's scaling interpolates ends."},
    {POSITIONS, FIELD(model.old_context_len), SIZE, .fallback = "8192",
     .needs = PT_HAS_LLAMA3_BANDS, .help = "Original context length, before Llama 3's scaling."},
    {POSITIONS, RAW(model.yarn_rotary_scaling_factor), POSITIVE, .needs = PT_HAS_PLAIN,
     .help = "The factor F by which YaRN extends the context. Required with yarn."},
    {POSITIONS, RAW(model.yarn_original_max_position_embeddings), SIZE, .fallback = "4096",
     .needs = PT_HAS_PLAIN, .help = "Original context length, before YaRN."},
    {POSITIONS, RAW(model.yarn_beta_fast), POSITIVE, .fallback = "32", .needs = PT_HAS_PLAIN,
     .help = "YaRN leaves alone the frequencies that turn more often than this in the original "
             "context."},
    {POSITIONS, RAW(model.yarn_beta_slow), POSITIVE, .fallback = "1", .needs = PT_HAS_PLAIN,
     .help = "YaRN fully scales the frequencies that turn less often than this in the original "
             "context."},
    {POSITIONS, RAW(model.yarn_mscale), FACTOR, .fallback = "1", .needs = PT_HAS_PLAIN,
     .help = "YaRN multiplies cosines and sines by m(x) = 1 + 0.1·x·ln F, with this x."},
    {POSITIONS, RAW(model.yarn_mscale_all_dim), FACTOR, .fallback = "0", .needs = PT_HAS_PLAIN,
     .help = "YaRN divides cosines and sines by m(x), with this x."},
    {POSITIONS, RAW(model.yarn_correction_range_round_to_int), FLAG, .fallback = "true",
     .help = "Rounds the ends of YaRN's interpolated band to whole numbers, in latent attention "
             "too."},

    {ARCHITECTURE, RAW(model.multi_latent_attention), FLAG, .fallback = "false",
     .help = "Uses multi-latent attention (MLA) in every layer."},
    {ARCHITECTURE, RAW(model.q_lora_rank), SIZE_OR_0, .fallback = "512",
     .help = "Rank of MLA's query compression; null leaves queries uncompressed."},
    {ARCHITECTURE, RAW(model.kv_lora_rank), SIZE, .fallback = "512",
     .help = "Rank of MLA's key and value compression."},
    {ARCHITECTURE, RAW(model.qk_head_dim), SIZE, .fallback = "128",
     .help = "Dimension of the part of an MLA query or key head without RoPE."},
    {ARCHITECTURE, RAW(model.qk_pos_emb_head_dim), SIZE, .fallback = "64",
     .help = "Dimension of the part of an MLA query or key head with RoPE."},
    {ARCHITECTURE, RAW(model.v_head_dim), SIZE, .fallback = "128",
     .help = "Dimension of an MLA value head."},
    {POSITIONS, RAW(model.rope_type), ONE_OF(rope_types), .fallback = "yarn",
     .help = "Whether MLA uses plain RoPE or YaRN."},
    {POSITIONS, RAW(model.rotary_scaling_factor), POSITIVE, .fallback = "40",
     .needs = PT_HAS_LATENT, .help = "As yarn_rotary_scaling_factor, for latent attention."},
    {POSITIONS, RAW(model.original_max_position_embeddings), SIZE, .fallback = "4096",
     .needs = PT_HAS_LATENT,
     .help = "As yarn_original_max_position_embeddings, for latent attention."},
    {POSITIONS, RAW(model.beta_fast), POSITIVE, .fallback = "32", .needs = PT_HAS_LATENT,
     .help = "As yarn_beta_fast, for latent attention."},
    {POSITIONS, RAW(model.beta_slow), POSITIVE, .fallback = "1", .needs = PT_HAS_LATENT,
     .help = "As yarn_beta_slow, for latent attention."},
    {POSITIONS, RAW(model.mscale), FACTOR, .fallback = "1", .needs = PT_HAS_LATENT,
     .help = "As yarn_mscale, for latent attention."},
    {POSITIONS, RAW(model.mscale_all_dim), FACTOR, .fallback = "0", .needs = PT_HAS_LATENT,
     .help = "As yarn_mscale_all_dim, for latent attention. m(x)² also multiplies the default "
             "softmax_scale, under either rope_type."},

    {ARCHITECTURE, RAW(model.num_moe_experts), EXPERTS,
     .help = "Number of experts in each mixture-of-experts (MoE) layer."},
    {TENSORS, RAW(model.moe_layer_freq), .type = PT_TREE, .fallback = "1",
     .help = "Which layers have experts: every Nth from the first, or a 0 or a 1 for each layer, "
             "as a list or as [0]*3+[1]*58."},
    {ARCHITECTURE, RAW(model.moe_ffn_hidden_size), SIZE,
     .help = "Intermediate size of an expert; by default ffn_hidden_size."},
    {ARCHITECTURE, RAW(model.moe_shared_expert_intermediate_size), SIZE_OR_0,
     .help = "Intermediate size of the shared expert, which every token passes through."},
    {ARCHITECTURE, RAW(model.moe_router_topk), CHOSEN, .fallback = "2",
     .help = "Number of experts that each token is routed to (top-k)."},
    {ARCHITECTURE, RAW(model.moe_router_score_function), ONE_OF(scores), .fallback = "softmax",
     .help = "How the router scores experts, from fp32 logits. sigmoid and sqrtsoftplus are "
             "normalised over the chosen experts, if there are several."},
    {ARCHITECTURE, RAW(model.moe_router_pre_softmax), FLAG, .fallback = "false",
     .help = "Takes the softmax over all experts, before top-k, instead of over the chosen ones."},
    {ARCHITECTURE, RAW(model.moe_router_topk_scaling_factor), REAL("[1e-9, 1e9]"), .fallback = "1",
     .help = "Multiplies the routing weights."},
    {ARCHITECTURE, RAW(model.moe_router_num_groups), EXPERTS,
     .help = "Number of groups of neighbouring experts, for group-limited routing."},
    {ARCHITECTURE, RAW(model.moe_router_group_topk), EXPERTS,
     .help = "Number of groups from which a token chooses its experts. A group's score is the "
             "sum of its best ⌊top-k / this⌋ experts, at least one."},
    {TENSORS, RAW(model.moe_router_enable_expert_bias), FLAG, .fallback = "false",
     .help = "Load balancing without an auxiliary loss: a bias steers the choice of experts, but "
             "not their weights."},
    {TRAINING, RAW(model.moe_router_bias_update_rate), FACTOR, .fallback = "1e-3",
     .is_imported = true,
     .help = "How far each update moves the expert bias towards an even load."},
    {TRAINING, RAW(model.moe_router_load_balancing_type), ANY_OF(balancing),
     .fallback = "aux_loss", .is_imported = true,
     .help = "The auxiliary load-balancing losses. Only aux_loss, seq_aux_loss and none are "
             "supported."},
    {TRAINING, RAW(model.moe_aux_loss_coeff), NUMBERS("[0, 1e9]"), .fallback = "0",
     .is_imported = true, .help = "Coefficient of each load-balancing loss, in the same order."},
    {TRAINING, RAW(model.moe_z_loss_coeff), FACTOR, .fallback = "0",
     .help = "Coefficient of the router z-loss, which penalises large logits."},
    {TRAINING, RAW(model.moe_expert_capacity_factor), REAL("(0, 1e9]"),
     .help = "Limits an expert to this multiple of an even share of a rank's tokens, and drops "
             "the rest. Unset, routing is dropless."},
    {TRAINING, RAW(model.moe_pad_expert_input_to_capacity), FLAG, .fallback = "false",
     .help = "Pads each expert's input to its capacity, which gives the all-to-all fixed shapes."},
    {TRAINING, RAW(model.moe_token_drop_policy), ONE_OF(drop_policies), .fallback = "probs",
     .help = "Which tokens a full expert keeps: the earliest (position), or those with the "
             "largest routing weights (probs)."},

    {LAYOUT, FIELD(model.attention_backend), ONE_OF(backends), .fallback = "auto",
     .help = "Attention kernels on a GPU. flash uses ptrain's flash attention and never cuDNN. "
             "unfused and local use neither, and so no tensor cores."},
    {LAYOUT, RAW(model.deterministic_mode), FLAG,
     .help = "Unset, ptrain's own kernels are bitwise reproducible. true also holds NCCL to a "
             "reproducible order, and false allows faster, non-deterministic GPU kernels."},
    {LAYOUT, FIELD(model.cuda_graph_impl), ONE_OF(graphs), .fallback = "none",
     .help = "CUDA graphs. full_iteration captures all microbatches in one graph; local and "
             "transformer_engine capture one for each block."},
    {LAYOUT, RAW(model.cuda_graph_modules), ANY_OF(scopes), .fallback = "full",
     .help = "The blocks that CUDA graphs capture."},
    {LAYOUT, RAW(model.cuda_graph_scope), ANY_OF(scopes), .alias_of = "model.cuda_graph_modules",
     .help = "Older name of cuda_graph_modules."},
    {LAYOUT, RAW(model.enable_cuda_graph), FLAG, .fallback = "false",
     .help = "Older form of cuda_graph_impl=local."},
    {LAYOUT, RAW(model.external_cuda_graph), FLAG, .fallback = "false",
     .help = "Older form of cuda_graph_impl=transformer_engine."},
    {LAYOUT, FIELD(model.cuda_graph_warmup_steps), COUNT, .fallback = "3",
     .help = "Number of updates before CUDA graphs are captured."},
    {LAYOUT, RAW(model.use_te_rng_tracker), FLAG, .fallback = "false",
     .help = "Megatron's CUDA graphs need this RNG tracker; ptrain's do not."},
    {TRAINING, RAW(model.bf16), FLAG, .fallback = "false",
     .help = "Mixed precision: bf16 weights and activations, with fp32 master weights."},
    {TRAINING, RAW(model.fp16), FLAG, .fallback = "false",
     .help = "Mixed precision: fp16 weights and activations, with fp32 master weights and loss "
             "scaling."},
    {TRAINING, RAW(model.params_dtype), ONE_OF(dtypes),
     .help = "Type of the weights, which must agree with model.bf16 and model.fp16."},
    {TRAINING, RAW(model.fp8), ONE_OF(fp8_formats), .fallback = "false",
     .help = "Runs linear layers in FP8. hybrid uses E4M3 forward and E5M2 for gradients."},
    {TRAINING, RAW(model.fp8_recipe), ONE_OF(fp8_recipes), .fallback = "delayed",
     .help = "How FP8 operands are scaled: delayed scaling, current scaling (tensorwise) or "
             "MXFP8. blockwise is refused."},
    {TRAINING, RAW(model.fp8_margin), MARGIN, .fallback = "0",
     .help = "Headroom of delayed scaling, in powers of two."},
    {TRAINING, RAW(model.fp8_amax_history_len), HISTORY, .fallback = "1",
     .help = "Length of delayed scaling's history of largest absolute values (amax)."},
    {TRAINING, RAW(model.fp8_amax_compute_algo), ONE_OF(amax_choices), .fallback = "most_recent",
     .help = "Whether delayed scaling uses the latest amax of its history, or the largest."},
    {TRAINING, RAW(model.fp8_wgrad), FLAG, .fallback = "true",
     .help = "Computes weight gradients in FP8 too."},
    {TRAINING, RAW(model.fp8_param), FLAG, .fallback = "false",
     .help = "Copy of ddp.fp8_param_gather."},
    {TRAINING, RAW(model.fp4), ONE_OF(fp4_formats), .fallback = "false",
     .help = "Runs linear layers in NVFP4."},
    {TRAINING, RAW(model.fp4_param), FLAG, .fallback = "false",
     .help = "Copy of ddp.fp4_param_gather."},
    {TRAINING, RAW(model.first_last_layers_bf16), FLAG, .fallback = "false",
     .help = "Keeps the first and last layers in 16 bits under FP8 or FP4."},
    {TRAINING, RAW(model.num_layers_at_start_in_bf16), SIZE_OR_0, .fallback = "1",
     .help = "Number of first layers that first_last_layers_bf16 keeps in 16 bits."},
    {TRAINING, RAW(model.num_layers_at_end_in_bf16), SIZE_OR_0, .fallback = "1",
     .help = "Number of last layers that first_last_layers_bf16 keeps in 16 bits."},

    {LAYOUT, FIELD(model.tensor_model_parallel_size), SIZE, .fallback = "1",
     .help = "Tensor parallelism (tp): the number of ranks over which each matrix is split."},
    {LAYOUT, FIELD(model.sequence_parallel), FLAG, .fallback = "false",
     .help = "Sequence parallelism: tensor ranks also split the tokens outside their matrix "
             "products. Always on with experts."},
    {LAYOUT, FIELD(model.context_parallel_size), SIZE, .fallback = "1",
     .help = "Context parallelism (cp): the number of ranks over which each sequence is split."},
    {LAYOUT, FIELD(model.expert_model_parallel_size), SIZE, .fallback = "1",
     .help = "Expert parallelism (ep): the number of ranks among which the experts are divided."},
    {LAYOUT, RAW(model.expert_tensor_parallel_size), SIZE,
     .help = "Tensor parallelism within an expert (etp); by default 1 if ep > 1, and otherwise "
             "tp."},
    {LAYOUT, FIELD(model.pipeline_model_parallel_size), SIZE, .fallback = "1",
     .help = "Pipeline parallelism (pp): the number of stages."},
    {LAYOUT, FIELD(model.virtual_pipeline_model_parallel_size), SIZE,
     .help = "Interleaved pipeline (vpp): the number of chunks of layers on each stage; by "
             "default 1, or what the layout gives."},
    {LAYOUT, FIELD(model.microbatch_group_size_per_vp_stage), SIZE,
     .help = "Number of microbatches that a chunk runs before the next chunk's turn, if vpp > 1; "
             "by default pp."},
    {LAYOUT, RAW(model.num_layers_in_first_pipeline_stage), SIZE_OR_0,
     .help = "Number of layers on the first pipeline stage."},
    {LAYOUT, RAW(model.num_layers_in_last_pipeline_stage), SIZE_OR_0,
     .help = "Number of layers on the last pipeline stage."},
    {LAYOUT, RAW(model.account_for_embedding_in_pipeline_split), FLAG, .fallback = "false",
     .help = "Counts the embedding as a layer when dividing layers among stages."},
    {LAYOUT, RAW(model.account_for_loss_in_pipeline_split), FLAG, .fallback = "false",
     .help = "Counts the output layer and the loss as a layer when dividing layers among stages."},
    {LAYOUT, RAW(model.pipeline_model_parallel_layout), .type = PT_TREE,
     .help = "Spells out the pipeline's chunks, as in Et*3|t*4L: E is the embedding, t a layer "
             "and L the loss."},
    {LAYOUT, RAW(model.pipeline_model_parallel_comm_backend), ONE_OF(carriers), .fallback = "nccl",
     .help = "Megatron's back end between stages. On GPUs ptrain uses NCCL either way."},
    {LAYOUT, RAW(model.pipeline_dtype), ONE_OF(dtypes),
     .help = "Type of the activations sent between stages. With pp > 1, it must be the weights' "
             "type."},
    {LAYOUT, RAW(model.recompute_granularity), ONE_OF(granularities),
     .help = "Activation checkpointing: recomputes whole layers (full), or only "
             "recompute_modules (selective)."},
    {LAYOUT, FIELD(model.recompute_method), ONE_OF(methods),
     .help = "Under full recomputation, uniform (the default) recomputes all of a chunk's layers "
             "in groups, and block only its first few, one by one."},
    {LAYOUT, FIELD(model.recompute_num_layers), SIZE, .resolved_range = "[0, 2147483647]",
     .help = "Number of layers in a group (uniform), or recomputed in each chunk (block); by "
             "default 1."},
    {LAYOUT, RAW(model.recompute_modules), ANY_OF(modules), .fallback = "core_attn",
     .help = "What selective recomputation recomputes. moe_act is always recomputed; "
             "shared_experts and mla_up_proj are refused."},
    {LAYOUT, RAW(model.moe_layer_recompute), FLAG, .fallback = "false",
     .help = "Older form of recompute_modules=[moe]."},
    {TRAINING, FIELD(model.calculate_per_token_loss), FLAG, .fallback = "true",
     .help = "The loss is one mean over all unmasked targets of an update. false, which is "
             "Megatron's default, averages the microbatches' means."},

    {TRAINING, RAW(mixed_precision.bf16), FLAG, .fallback = "false",
     .help = "Replaces model.bf16 and optimizer.bf16."},
    {TRAINING, RAW(mixed_precision.fp16), FLAG, .fallback = "false",
     .help = "Replaces model.fp16 and optimizer.fp16."},
    {TRAINING, RAW(mixed_precision.fp32), FLAG, .fallback = "false",
     .help = "States that training is in fp32."},
    {TRAINING, RAW(mixed_precision.params_dtype), ONE_OF(dtypes),
     .help = "Replaces model.params_dtype."},
    {LAYOUT, RAW(mixed_precision.pipeline_dtype), ONE_OF(dtypes),
     .help = "Replaces model.pipeline_dtype."},
    {TRAINING, RAW(mixed_precision.grad_reduce_in_fp32), FLAG, .fallback = "true",
     .help = "Replaces ddp.grad_reduce_in_fp32."},
    {TRAINING, RAW(mixed_precision.loss_scale), FIXED_SCALE, .fallback = "0",
     .help = "A fixed loss scale. With 0, fp16 uses dynamic loss scaling."},
    {TRAINING, RAW(mixed_precision.initial_loss_scale), SCALE, .fallback = "4294967296",
     .help = "Initial value of the dynamic loss scale."},
    {TRAINING, RAW(mixed_precision.min_loss_scale), SCALE, .fallback = "1",
     .help = "Lowest value of the dynamic loss scale."},
    {TRAINING, RAW(mixed_precision.loss_scale_window), LENGTH, .fallback = "1000",
     .help = "Number of updates without overflow after which the loss scale grows."},
    {TRAINING, RAW(mixed_precision.hysteresis), LENGTH, .fallback = "2",
     .help = "Number of overflows after which the loss scale falls."},
    {TRAINING, RAW(mixed_precision.loss_scale_growth_factor), GROWTH,
     .help = "Multiplies the loss scale when it grows."},
    {TRAINING, RAW(mixed_precision.loss_scale_backoff_factor), BACKOFF,
     .help = "Multiplies the loss scale when it falls."},
    {TRAINING, RAW(mixed_precision.hysteresis_refill), ONE_OF(refills),
     .help = "When the count of overflows is reset: as the scale grows (Megatron), or after each "
             "update without overflow (NeMo)."},
    {TRAINING, RAW(mixed_precision.fp8), ONE_OF(fp8_formats), .fallback = "false",
     .help = "Runs linear layers in FP8. hybrid uses E4M3 forward and E5M2 for gradients."},
    {TRAINING, RAW(mixed_precision.fp8_recipe), ONE_OF(fp8_recipes), .fallback = "tensorwise",
     .help = "How FP8 operands are scaled: delayed scaling, current scaling (tensorwise) or "
             "MXFP8. blockwise is refused."},
    {TRAINING, RAW(mixed_precision.fp8_margin), MARGIN, .fallback = "0",
     .help = "Headroom of delayed scaling, in powers of two."},
    {TRAINING, RAW(mixed_precision.fp8_amax_history_len), HISTORY, .fallback = "1",
     .help = "Length of delayed scaling's history of largest absolute values (amax)."},
    {TRAINING, RAW(mixed_precision.fp8_amax_compute_algo), ONE_OF(amax_choices),
     .fallback = "most_recent",
     .help = "Whether delayed scaling uses the latest amax of its history, or the largest."},
    {TRAINING, RAW(mixed_precision.fp8_wgrad), FLAG, .fallback = "true",
     .help = "Computes weight gradients in FP8 too. Under FP4 they are always quantised."},
    {TRAINING, RAW(mixed_precision.fp8_param_gather), FLAG, .fallback = "false",
     .help = "Replaces ddp.fp8_param_gather."},
    {TRAINING, RAW(mixed_precision.fp8_param), FLAG,
     .help = "Another name of fp8_param_gather; the later of the two wins."},
    {TRAINING, RAW(mixed_precision.fp4), ONE_OF(fp4_formats), .fallback = "false",
     .help = "Runs linear layers in NVFP4."},
    {TRAINING, RAW(mixed_precision.fp4_param_gather), FLAG, .fallback = "false",
     .help = "Replaces ddp.fp4_param_gather."},
    {TRAINING, RAW(mixed_precision.fp4_param), FLAG, .help = "Another name of fp4_param_gather."},
    {TRAINING, RAW(mixed_precision.first_last_layers_bf16), FLAG, .fallback = "false",
     .help = "Keeps the first and last layers in 16 bits under FP8 or FP4."},
    {TRAINING, RAW(mixed_precision.num_layers_at_start_in_bf16), SIZE_OR_0, .fallback = "0",
     .help = "Number of first layers that first_last_layers_bf16 keeps in 16 bits."},
    {TRAINING, RAW(mixed_precision.num_layers_at_end_in_bf16), SIZE_OR_0, .fallback = "0",
     .help = "Number of last layers that first_last_layers_bf16 keeps in 16 bits."},

    {TRAINING, FIELD(optimizer.optimizer), ONE_OF(optimizers), .n_resolved_choices = PT_DIST_MUON,
     .fallback = "adam",
     .help = "The optimizer. muon and dist_muon both use Muon for matrices and Adam for the "
             "other tensors."},
    {TRAINING, FIELD(optimizer.lr), AMOUNT, .help = "Peak learning rate. Required."},
    {TRAINING, FIELD(optimizer.min_lr), REAL("(-inf, inf)"), .fallback = "0",
     .help = "Final learning rate, after the decay."},
    {TRAINING, FIELD(optimizer.decoupled_lr), AMOUNT,
     .help = "A separate peak learning rate for the word embeddings and the output layer."},
    {TRAINING, FIELD(optimizer.decoupled_min_lr), AMOUNT,
     .help = "Final learning rate of the word embeddings and the output layer; by default min_lr."},
    {TRAINING, RAW(optimizer.param_groups), .type = PT_SECTION,
     .help = "Multipliers of the learning rate and the weight decay: a list of up to 1,024 "
             "{match, lr_mult, wd_mult}. The first glob that matches a tensor's name wins."},
    {TRAINING, RAW(optimizer.weight_decay), AMOUNT, .fallback = "0.01",
     .help = "Weight decay: the default of scheduler.start_weight_decay and "
             "scheduler.end_weight_decay."},
    {TRAINING, FIELD(optimizer.decoupled_weight_decay), FLAG, .fallback = "true",
     .help = "Decays the weights directly, as AdamW does. false adds the decay to the gradient "
             "(L2)."},
    {TRAINING, FIELD(optimizer.apply_wd_to_qk_layernorm), FLAG, .fallback = "false",
     .help = "Applies weight decay to the gains of the QK norms."},
    {TRAINING, FIELD(optimizer.clip_grad), REAL("[-inf, inf]"), .fallback = "1",
     .help = "Gradient clipping: the largest global gradient norm. 0 or less turns it off."},
    {TRAINING, FIELD(optimizer.grad_norm_skip_threshold), REAL("(0, inf]"), .fallback = "inf",
     .resolved_range = "[0, inf]",
     .help = "Skips an update whose gradient norm is larger than this."},
    {OPERATION, FIELD(optimizer.log_num_zeros_in_grad), FLAG, .fallback = "false",
     .help = "Logs the number of zeros in the gradient."},
    {TRAINING, FIELD(optimizer.adam_beta1), BELOW_ONE, .fallback = "0.9",
     .help = "Decay rate of Adam's first moment (β₁)."},
    {TRAINING, FIELD(optimizer.adam_beta2), BELOW_ONE, .fallback = "0.999",
     .help = "Decay rate of Adam's second moment (β₂)."},
    {TRAINING, FIELD(optimizer.adam_eps), POSITIVE, .fallback = "1e-8",
     .help = "The epsilon that Adam adds to its denominator."},
    {TRAINING, FIELD(optimizer.sgd_momentum), REAL("[0, 1]"), .fallback = "0.9",
     .help = "Momentum of SGD."},
    {TRAINING, MUON(momentum), BELOW_ONE, .fallback = "0.95", .help = "Momentum of Muon."},
    {TRAINING, MUON(nesterov), FLAG, .fallback = "false", .help = "Muon uses Nesterov momentum."},
    {TRAINING, RAW(optimizer.muon_use_nesterov), FLAG, .alias_of = "optimizer.muon_nesterov",
     .help = "Older name of muon_nesterov."},
    {TRAINING, MUON(split_qkv), FLAG, .fallback = "true",
     .help = "Muon orthogonalises the query, key and value projections as three matrices."},
    {TRAINING, MUON(num_ns_steps), WHOLE("[1, 100]"), .fallback = "5",
     .help = "Number of Newton-Schulz steps; under aol, 4 by default."},
    {TRAINING, MUON(coefficient_type), ONE_OF(coefficients), .fallback = "quintic",
     .help = "Coefficients of the Newton-Schulz iteration."},
    {TRAINING, MUON(scale_mode), ONE_OF(muon_scales), .fallback = "spectral",
     .help = "How a matrix's shape scales Muon's update."},
    {TRAINING, MUON(extra_scale_factor), FACTOR, .fallback = "1",
     .help = "A further factor on Muon's update."},
    {TRAINING, MUON(tp_mode), ONE_OF(tp_modes), .fallback = "duplicated",
     .help = "Muon under tensor parallelism. blockwise orthogonalises each shard alone; the "
             "other two orthogonalise the whole matrix."},
    {TRAINING, MUON(expert_tp_mode), ONE_OF(tp_modes),
     .help = "As muon_tp_mode, for experts; by default the same."},
    {TRAINING, RAW(optimizer.muon_fp32_matmul_prec), ONE_OF(products), .fallback = "medium",
     .help = "Precision of the Newton-Schulz iteration: bf16 for medium, and otherwise fp32. "
             "cans diverges in bf16, so it uses high."},
    {LAYOUT, FIELD(optimizer.optimizer_cuda_graph), FLAG, .fallback = "false",
     .help = "Captures the optimizer step in a CUDA graph."},
    {TRAINING, RAW(optimizer.bf16), FLAG, .help = "Must agree with model.bf16."},
    {TRAINING, RAW(optimizer.fp16), FLAG, .help = "Must agree with model.fp16."},
    {TRAINING, RAW(optimizer.loss_scale), FIXED_SCALE, .fallback = "0",
     .help = "A fixed loss scale. With 0, fp16 uses dynamic loss scaling."},
    {TRAINING, RAW(optimizer.initial_loss_scale), SCALE, .fallback = "4294967296",
     .help = "Initial value of the dynamic loss scale."},
    {TRAINING, RAW(optimizer.min_loss_scale), SCALE, .fallback = "1",
     .help = "Lowest value of the dynamic loss scale."},
    {TRAINING, RAW(optimizer.loss_scale_window), LENGTH, .fallback = "1000",
     .help = "Number of updates without overflow after which the loss scale grows."},
    {TRAINING, RAW(optimizer.hysteresis), LENGTH, .fallback = "2",
     .help = "Number of overflows after which the loss scale falls."},
    {TRAINING, RAW(optimizer.loss_scale_growth_factor), GROWTH, .fallback = "2",
     .help = "Multiplies the loss scale when it grows."},
    {TRAINING, RAW(optimizer.loss_scale_backoff_factor), BACKOFF, .fallback = "0.5",
     .help = "Multiplies the loss scale when it falls."},
    {TRAINING, RAW(optimizer.hysteresis_refill), ONE_OF(refills), .fallback = "on_growth",
     .help = "When the count of overflows is reset: as the scale grows (Megatron), or after each "
             "update without overflow (NeMo)."},
    {TRAINING, RAW(optimizer.use_precision_aware_optimizer), FLAG, .fallback = "false",
     .help = "Allows store_param_remainders. Megatron also needs it for low-precision optimizer "
             "state."},
    {TRAINING, RAW(optimizer.exp_avg_dtype), ONE_OF(moments), .fallback = "fp32",
     .help = "Type of Adam's first moment, and of SGD's and Muon's momentum."},
    {TRAINING, RAW(optimizer.exp_avg_sq_dtype), ONE_OF(moments), .fallback = "fp32",
     .help = "Type of Adam's second moment."},
    {TRAINING, RAW(optimizer.main_params_dtype), ONE_OF(dtypes), .fallback = "fp32",
     .help = "Type of the master weights."},
    {TRAINING, RAW(optimizer.main_grads_dtype), ONE_OF(dtypes), .fallback = "fp32",
     .help = "Only checked against the gradients' type, which grad_reduce_in_fp32 and FSDP's "
             "keys decide."},
    {TRAINING, RAW(optimizer.store_param_remainders), FLAG, .fallback = "true",
     .help = "The precision-aware optimizer stores only the 16 bits of a master weight that its "
             "bf16 weight lacks. It does not apply with an FP8 or FP4 parameter all-gather."},
    {LAYOUT, RAW(optimizer.optimizer_cpu_offload), FLAG, .fallback = "false",
     .help = "Offloads optimizer state to CPU memory."},
    {LAYOUT, RAW(optimizer.optimizer_offload_fraction), REAL("[0, 1]"), .fallback = "0",
     .help = "Fraction of the optimizer state that is offloaded."},
    {LAYOUT, RAW(optimizer.use_layer_wise_distributed_optimizer), FLAG, .fallback = "false",
     .help = "Shards the optimizer state over the data-parallel ranks."},
    {LAYOUT, RAW(optimizer.use_distributed_optimizer), FLAG, .fallback = "false",
     .help = "Copy of ddp.use_distributed_optimizer; if either is true, both are."},
    {LAYOUT, RAW(optimizer.overlap_param_gather), FLAG,
     .help = "Copy of ddp.overlap_param_gather; if either is true, both are."},

    {TRAINING, FIELD(scheduler.lr_decay_style), ONE_OF(decays), .fallback = "linear",
     .help = "Shape of the learning-rate decay. WSD is warm-up, stable, decay."},
    {TRAINING, RAW(scheduler.lr_decay_iters), LENGTH,
     .help = "Update at which the learning-rate decay ends; by default the run's last."},
    {TRAINING, RAW(scheduler.lr_decay_samples), LENGTH,
     .help = "Number of samples after which the learning-rate decay ends."},
    {TRAINING, RAW(scheduler.lr_warmup_iters), COUNT, .fallback = "0",
     .help = "Length of the learning-rate warm-up, in updates."},
    {TRAINING, RAW(scheduler.lr_warmup_samples), COUNT, .fallback = "0",
     .help = "Length of the learning-rate warm-up, in samples."},
    {TRAINING, RAW(scheduler.lr_warmup_fraction), REAL("[0, 1]"),
     .help = "Length of the warm-up, as a fraction of the decay's length."},
    {TRAINING, FIELD(scheduler.lr_warmup_init), AMOUNT, .fallback = "0",
     .help = "Learning rate at the start of the warm-up."},
    {TRAINING, FIELD(scheduler.lr_wsd_decay_style), ONE_OF(tails), .fallback = "exponential",
     .help = "Shape of WSD's cooldown (its final decay)."},
    {TRAINING, RAW(scheduler.lr_wsd_decay_iters), LENGTH,
     .help = "Length of WSD's cooldown, in updates; by default the whole decay."},
    {TRAINING, RAW(scheduler.lr_wsd_decay_samples), LENGTH,
     .help = "Length of WSD's cooldown, in samples."},
    {TRAINING, RAW(scheduler.max_steps), LENGTH,
     .help = "Replaces the lengths of both the learning-rate decay and the weight decay's ramp, "
             "in updates."},
    {TRAINING, FIELD(scheduler.start_weight_decay), AMOUNT,
     .help = "Weight decay at the start of the run."},
    {TRAINING, FIELD(scheduler.end_weight_decay), AMOUNT,
     .help = "Weight decay at the end of the run."},
    {TRAINING, FIELD(scheduler.weight_decay_incr_style), ONE_OF(ramps), .fallback = "constant",
     .help = "Shape of the ramp from start_weight_decay to end_weight_decay."},
    {TRAINING, FIELD(scheduler.override_opt_param_scheduler), FLAG, .fallback = "false",
     .help = "On resuming, uses this configuration's schedule where the checkpoint's differs."},
    {TRAINING, FIELD(scheduler.use_checkpoint_opt_param_scheduler), FLAG, .fallback = "false",
     .help = "On resuming, keeps the checkpoint's schedule. With neither key, a changed schedule "
             "is refused."},
    {TRAINING, FIELD(scheduler.lr_decay_steps), AMOUNT, .is_recomputed = true,
     .help = "The decay's length in samples. Accepted from saved files, and recomputed."},
    {TRAINING, FIELD(scheduler.lr_warmup_steps), AMOUNT, .is_recomputed = true,
     .help = "The warm-up's length in samples. Accepted from saved files, and recomputed."},
    {TRAINING, FIELD(scheduler.wsd_decay_steps), AMOUNT, .is_recomputed = true,
     .help = "The cooldown's length in samples. Accepted from saved files, and recomputed."},
    {TRAINING, FIELD(scheduler.wd_incr_steps), AMOUNT, .is_recomputed = true,
     .help = "The weight decay ramp's length in samples. Accepted from saved files, and "
             "recomputed."},

    {LAYOUT, RAW(ddp.use_distributed_optimizer), FLAG, .fallback = "false",
     .help = "Shards the optimizer state over the data-parallel ranks (ZeRO-1)."},
    {LAYOUT, FIELD(ddp.use_megatron_fsdp), FLAG, .fallback = "false",
     .help = "Turns on fully sharded data parallelism (FSDP)."},
    {LAYOUT, RAW(ddp.use_custom_fsdp), FLAG, .fallback = "false",
     .help = "Older name of use_megatron_fsdp."},
    {LAYOUT, FIELD(ddp.megatron_fsdp_version), COUNT, .fallback = "1",
     .help = "Which version of Megatron's FSDP to follow: 1 or 2."},
    {LAYOUT, RAW(ddp.data_parallel_sharding_strategy), ONE_OF(inner_strategies),
     .help = "What FSDP shards: optimizer state (ZeRO-1), also gradients (ZeRO-2), or also "
             "weights (ZeRO-3). By default no_shard in v1, and optim_grads_params in v2."},
    {LAYOUT, RAW(ddp.outer_dp_sharding_strategy), ONE_OF(outer_strategies), .fallback = "no_shard",
     .help = "Between instances, no_shard replicates the optimizer state (HSDP), and optim "
             "shards it (HFSDP)."},
    {LAYOUT, FIELD(ddp.num_distributed_optimizer_instances), SIZE, .fallback = "1",
     .help = "Hybrid sharding: the number of instances, or groups of data-parallel ranks that "
             "each shard a replica."},
    {TRAINING, RAW(ddp.grad_reduce_in_fp32), FLAG, .fallback = "false",
     .help = "Accumulates and reduces gradients in fp32 instead of the weights' type."},
    {TRAINING, FIELD(ddp.reduce_scatter_with_fp32_accumulation), FLAG, .fallback = "false",
     .help = "Sends gradients in 16 bits but sums them in fp32, so that the sum rounds once."},
    {TRAINING, RAW(ddp.fp8_param_gather), FLAG, .fallback = "false",
     .help = "Does the parameter all-gather in FP8."},
    {TRAINING, RAW(ddp.fp4_param_gather), FLAG, .fallback = "false",
     .help = "Does the parameter all-gather in FP4."},
    {TRAINING, RAW(ddp.megatron_fsdp_main_params_dtype), ONE_OF(dtypes), .fallback = "fp32",
     .help = "Type of FSDP's master weights. A 16-bit type here or in "
             "optimizer.main_params_dtype wins."},
    {TRAINING, RAW(ddp.megatron_fsdp_main_grads_dtype), ONE_OF(dtypes),
     .help = "Type of FSDP's gradients; by default as grad_reduce_in_fp32 says."},
    {TRAINING, RAW(ddp.megatron_fsdp_grad_comm_dtype), ONE_OF(dtypes),
     .help = "Type in which FSDP reduces gradients over ranks; by default their own."},
    {LAYOUT, FIELD(ddp.overlap_grad_reduce), FLAG,
     .help = "Overlaps the gradient reduction with the backward pass; by default only under FSDP."},
    {LAYOUT, FIELD(ddp.overlap_param_gather), FLAG,
     .help = "Overlaps the parameter all-gather with the forward pass; by default only under "
             "FSDP."},
    {LAYOUT, FIELD(ddp.align_param_gather), FLAG, .fallback = "false",
     .help = "All pipeline stages start a chunk's parameter all-gather together."},
    {LAYOUT, FIELD(ddp.bucket_size), LENGTH,
     .help = "Number of elements in a gradient bucket; by default max(4e7, 1e6 × dp)."},
    {OPERATION, FIELD(ddp.check_for_nan_in_grad), FLAG, .fallback = "false",
     .help = "Stops the run if a gradient is NaN or infinite. It is off under dynamic loss "
             "scaling."},
    {LAYOUT, RAW(comm_overlap.overlap_grad_reduce), FLAG,
     .help = "Replaces ddp.overlap_grad_reduce. With this section, the distributed optimizer and "
             "dp > 1, it defaults to true."},
    {LAYOUT, RAW(comm_overlap.overlap_param_gather), FLAG,
     .help = "Replaces ddp.overlap_param_gather, with the same default as overlap_grad_reduce."},
    {LAYOUT, RAW(comm_overlap.align_param_gather), FLAG,
     .help = "Replaces ddp.align_param_gather, with the same default if pp and vpp are above 1."},
    {LAYOUT, RAW(comm_overlap.bucket_size), LENGTH, .help = "Replaces ddp.bucket_size."},
    {LAYOUT, RAW(dist.use_megatron_fsdp), FLAG, .fallback = "false",
     .help = "Copy of ddp.use_megatron_fsdp."},
    {LAYOUT, FIELD(dist.use_tp_pp_dp_mapping), FLAG, .fallback = "false",
     .help = "Orders ranks as tp, cp, pp, dp instead of tp, cp, dp, pp."},
    {OPERATION, FIELD(dist.distributed_timeout_minutes), REAL("(0, 1e6]"), .fallback = "10",
     .help = "Timeout of a wait for another rank, or for a checkpoint to be written."},
    {LAYOUT, FIELD(dist.nccl_communicator_config_path), TEXT,
     .help = "A YAML file of NCCL options for each process group."},
    {LAYOUT, FIELD(dist.high_priority_stream_groups), .type = PT_NAMES,
     .help = "Process groups whose collectives get a high-priority CUDA stream."},
    {LAYOUT, FIELD(dist.use_sharp), FLAG, .fallback = "false",
     .help = "Uses SHARP, which reduces gradients in the network's switches."},
    {LAYOUT, FIELD(dist.sharp_enabled_group), ONE_OF(sharp),
     .help = "The group that uses SHARP: within instances (dp, the default), or between them."},
    {OPERATION, RAW(env_vars), .type = PT_SECTION,
     .help = "Environment variables, set before CUDA and NCCL start. One that is already set "
             "wins."},

    {LAYOUT, FIELD(train.micro_batch_size), SIZE,
     .help = "Number of samples that a rank processes at a time. Required."},
    {DATA, FIELD(train.global_batch_size), SIZE,
     .help = "Number of samples in an update, over all ranks; gradient accumulation makes up the "
             "difference. Required."},
    {DATA, RAW(train.decrease_batch_size_if_needed), FLAG, .fallback = "false",
     .help = "Rounds the global batch down to a multiple of micro_batch_size × dp, for schedules "
             "too."},
    {TRAINING, FIELD(train.train_iters), COUNT,
     .help = "Length of the run in updates (optimizer steps). This or train_samples is required."},
    {TRAINING, FIELD(train.train_samples), COUNT, .help = "Length of the run in samples."},
    {DATA, FIELD(train.iterations_to_skip), .type = PT_UPDATES,
     .help = "Updates, counted from 1, whose samples are skipped. The weights and the schedule "
             "stay as they are."},
    {OPERATION, FIELD(train.exit_interval), COUNT, .fallback = "0",
     .help = "Stops the run at any update whose number is a multiple of this."},
    {OPERATION, FIELD(train.exit_duration_in_mins), AMOUNT, .fallback = "0",
     .help = "Time limit: saves and exits with status 75 after this many minutes; 0 is never."},
    {OPERATION, FIELD(train.exit_signal_handler), FLAG, .fallback = "true",
     .help = "Saves and stops on SIGTERM, SIGINT, SIGHUP and similar signals, as on preemption."},
    {OPERATION, RAW(train.exit_signal), ONE_OF(pt_signal_names), .fallback = "SIGTERM",
     .help = "One more signal that saves and stops the run, by name or number."},
    {OPERATION, FIELD(train.check_weight_hash_across_dp_replicas_interval), COUNT, .fallback = "0",
     .help = "Number of updates between checks that data-parallel replicas hold the same weights."},
    {OPERATION, RAW(train.eval_iters), COUNT, .help = "Replaces validation.eval_iters."},
    {OPERATION, RAW(train.eval_interval), COUNT, .help = "Replaces validation.eval_interval."},
    {OPERATION, RAW(train.skip_train), FLAG, .help = "Replaces validation.skip_train."},
    {OPERATION, FIELD(validation.eval_iters), COUNT, .fallback = "100",
     .help = "Number of batches in an evaluation."},
    {OPERATION, FIELD(validation.eval_interval), COUNT, .fallback = "0",
     .help = "Number of updates between evaluations."},
    {OPERATION, FIELD(validation.eval_micro_batch_size), SIZE,
     .help = "Microbatch size of an evaluation; by default that of training."},
    {OPERATION, FIELD(validation.eval_global_batch_size), SIZE,
     .help = "Global batch size of an evaluation; by default that of training."},
    {OPERATION, FIELD(validation.skip_train), FLAG, .fallback = "false",
     .help = "Only evaluates, and needs no learning rate or length."},

    {DATA, FIELD(dataset.data_path), .type = PT_SOURCE,
     .help = "The data: a text file, a Megatron .bin/.idx prefix, a token shard, or a folder or "
             "glob of them; or a weighted blend of such sources."},
    {DATA, RAW(dataset.blend), .type = PT_SOURCE, .alias_of = "dataset.data_path",
     .help = "Another name of data_path, which Bridge writes as [paths, weights]."},
    {DATA, FIELD(dataset.blend_per_split), .type = PT_SOURCES,
     .help = "Separate sources for training, validation and test, instead of data_path and split."},
    {DATA, FIELD(dataset.mock), FLAG, .fallback = "false",
     .help = "Trains on synthetic tokens, if there is no data_path."},
    {DATA, FIELD(dataset.seq_length), SIZE,
     .help = "Sequence length of the samples; by default model.seq_length."},
    {DATA, RAW(dataset.sequence_length), SIZE, .alias_of = "dataset.seq_length",
     .help = "Older name of seq_length."},
    {DATA, RAW(dataset.split), NUMBERS("[0, 1e300]"), .fallback = "100,0,0",
     .help = "Relative sizes of the training, validation and test splits."},
    {DATA, FIELD(dataset.shuffle), FLAG, .fallback = "true",
     .help = "Shuffles the samples of each epoch."},
    {DATA, FIELD(dataset.random_seed), COUNT, .help = "Seed of the shuffle; by default rng.seed."},
    {DATA, FIELD(dataset.byte_tokens), FLAG, .fallback = "false",
     .help = "Allows text to be read as bytes where a tokenizer is expected."},
    {TRAINING, FIELD(dataset.eod_id), WHOLE("[0, 2147483647]"),
     .resolved_range = "[-1, 2147483647]",
     .help = "The end-of-document (EOS) token; by default an imported model's first "
             "eos_token_id, or a NullTokenizer's last id."},
    {TRAINING, FIELD(dataset.eod_mask_loss), FLAG, .fallback = "false",
     .help = "Masks the loss where the input is the end-of-document token."},
    {TRAINING, FIELD(dataset.reset_position_ids), FLAG, .fallback = "false",
     .help = "Restarts positions from 0 in each document."},
    {TRAINING, FIELD(dataset.reset_attention_mask), FLAG, .fallback = "false",
     .help = "Document masking: a token attends only to its own document."},
    {TRAINING, FIELD(dataset.pad_id), WHOLE("[-1, 2147483647]"),
     .help = "The padding token, which gets no loss as a target; by default the tokenizer's. -1 "
             "is none."},
    {DATA, FIELD(dataset.allow_data_change), FLAG, .fallback = "false",
     .help = "Resumes with changed data, although samples may repeat or move between training "
             "and the held-out splits."},
    {DATA, FIELD(dataset.allow_other_tokenizer), FLAG, .fallback = "false",
     .help = "Accepts a corpus that was made with a different tokenizer from the model's."},
    {DATA, FIELD(dataset.allow_eod_mismatch), FLAG, .fallback = "false",
     .help = "Accepts loss masks and resets although eod_id does not mark the ends of a source's "
             "documents."},
    {DATA, FIELD(tokenizer.tokenizer_model), TEXT,
     .help = "A Hugging Face folder with the model's tokenizer, which the corpus must match."},
    {DATA, RAW(tokenizer.vocab_size), SIZE,
     .help = "The tokenizer's vocabulary size, before padding. It is read only for "
             "NullTokenizer, TikTokenizer, or no named type."},
    {DATA, RAW(tokenizer.use_tokenizer_vocab_size), FLAG, .fallback = "false",
     .help = "Replaces a written model.vocab_size with tokenizer.vocab_size, padded."},
    {DATA, RAW(tokenizer.tokenizer_type), TEXT,
     .help = "Megatron's tokenizer class. A run never tokenises, but NullTokenizer's last id "
             "ends a document."},

    {OPERATION, FIELD(checkpoint.save), TEXT,
     .help = "The folder that checkpoints are saved to. Repeating the command resumes from the "
             "newest."},
    {OPERATION, FIELD(checkpoint.load), TEXT,
     .help = "A folder of checkpoints to start from. Once the run has saved its own, it resumes "
             "from those."},
    {OPERATION, RAW(checkpoint.pretrained_checkpoint), TEXT,
     .help = "Weights to start from, as for fine-tuning: a Hugging Face folder, which also "
             "supplies the architecture, or ptrain's checkpoints, which do not."},
    {OPERATION, FIELD(checkpoint.save_interval), COUNT, .fallback = "0",
     .help = "Number of updates between checkpoints. The end of the run and an early stop always "
             "save."},
    {OPERATION, FIELD(checkpoint.save_interval_in_mins), AMOUNT,
     .help = "Also saves once this many minutes have passed since the last checkpoint; 0 is "
             "never. By default 30, unless save_interval is written."},
    {OPERATION, FIELD(checkpoint.most_recent_k), COUNT_OR_NONE, .fallback = "-1",
     .help = "Number of newest checkpoints to keep; -1 keeps all."},
    {OPERATION, FIELD(checkpoint.ckpt_step), COUNT_OR_NONE, .fallback = "-1",
     .help = "The update whose checkpoint is loaded, on the first start only; -1 is the newest."},
    {OPERATION, FIELD(checkpoint.async_save), FLAG, .fallback = "false",
     .help = "Writes checkpoints in the background while training goes on."},
    {OPERATION, FIELD(checkpoint.finetune), FLAG, .fallback = "false",
     .help = "Loads only the weights, and starts at update 0."},
    {OPERATION, FIELD(checkpoint.save_optim), FLAG, .fallback = "true",
     .help = "Saves the optimizer's state."},
    {OPERATION, FIELD(checkpoint.load_optim), FLAG, .fallback = "true",
     .help = "Loads the optimizer's state. false applies to the first start only."},
    {OPERATION, FIELD(checkpoint.exit_on_missing_checkpoint), FLAG, .fallback = "false",
     .help = "Refuses to run if there is no checkpoint to resume from."},
    {OPERATION, FIELD(checkpoint.dist_ckpt_strictness), ONE_OF(strictness),
     .fallback = "assume_ok_unexpected",
     .help = "What happens to tensors that only one side has. The first three choices refuse "
             "those that only the model has, and the others initialise them from the seed. The "
             "default and raise_all also refuse those that only the checkpoint has."},

    {OPERATION, FIELD(logger.log_interval), COUNT, .fallback = "100",
     .help = "Number of updates between log lines."},
    {OPERATION, FIELD(logger.log_throughput), FLAG, .fallback = "false",
     .help = "Adds throughput in TFLOP/s to the log line."},
    {OPERATION, RAW(logger.log_num_zeros_in_grad), FLAG, .fallback = "false",
     .help = "Copy of optimizer.log_num_zeros_in_grad."},
    {OPERATION, FIELD(logger.peak_tflops), POSITIVE, .resolved_range = "[0, 3.4e38]",
     .help = "A rank's peak TFLOP/s, from which model FLOPs utilisation (MFU) is computed; by "
             "default a known GPU's, or the CPU's as measured."},
    {OPERATION, FIELD(logger.metrics_path), TEXT,
     .help = "A JSON Lines file of metrics, with one line for each update."},
    {OPERATION, FIELD(logger.tensorboard_dir), TEXT,
     .help = "A folder for TensorBoard's event files."},
    {OPERATION, FIELD(logger.tensorboard_log_interval), COUNT, .fallback = "1",
     .help = "Number of updates between points in TensorBoard."},
    {OPERATION, FIELD(logger.log_loss_scale_to_tensorboard), FLAG, .fallback = "true",
     .help = "Logs loss-scale to TensorBoard."},
    {OPERATION, FIELD(logger.log_world_size_to_tensorboard), FLAG, .fallback = "false",
     .help = "Logs world-size to TensorBoard."},
    {OPERATION, FIELD(logger.log_timers_to_tensorboard), FLAG, .fallback = "false",
     .help = "Logs iteration-time to TensorBoard."},
    {OPERATION, FIELD(logger.log_throughput_to_tensorboard), FLAG, .fallback = "false",
     .help = "Logs throughput in TFLOP/s to TensorBoard."},
    {OPERATION, FIELD(logger.log_validation_ppl_to_tensorboard), FLAG, .fallback = "false",
     .help = "Logs the perplexity of evaluations to TensorBoard."},
    {TRAINING, FIELD(rng.seed), LENGTH, .fallback = "1234",
     .help = "Random seed of the initial weights and of dropout."},
    {LAYOUT, RAW(rng.te_rng_tracker), FLAG, .fallback = "false",
     .help = "Copy of model.use_te_rng_tracker."},
    {OPERATION, FIELD(rerun_state_machine.check_for_nan_in_loss), FLAG, .fallback = "true",
     .help = "Stops the run if the loss is NaN or infinite."},

    {OPERATION, FIELD(model.family), TEXT, .is_imported = true},
    {LAYOUT, FIELD(model.graphed_modules), ANY_OF(blocks)},
    {LAYOUT, FIELD(model.recomputed_modules), ANY_OF(blocks)},
    {TRAINING, FIELD(dataset.has_pad_id), FLAG},
    {TRAINING, FIELD(model.has_padding_token), FLAG},
    {TRAINING, FIELD(model.padding_token), COUNT},
    {TENSORS, FIELD(model.qkv_bias), FLAG, .needs = PT_HAS_PLAIN,
     .source = "model.add_bias_linear model.add_qkv_bias"},
    {TENSORS, FIELD(model.attention_output_bias), FLAG, .needs = PT_HAS_ATTENTION,
     .source = "model.add_bias_linear"},
    {TENSORS, FIELD(model.mlp_bias), FLAG, .needs = PT_HAS_ANY_MLP,
     .source = "model.add_bias_linear"},
    {POSITIONS, FIELD(model.window), COUNT, .needs = PT_HAS_WINDOW,
     .source = "model.window_size model.window_attn_skip_freq"},
    {POSITIONS, RAW(model.windowed_layers), TEXT, .needs = PT_HAS_WINDOW,
     .source = "model.window_attn_skip_freq model.window_size model.window"},
    {POSITIONS, RAW(model.unrotated_layers), TEXT, .needs = PT_HAS_ROTATION,
     .source = "model.no_rope_freq"},
    {OPERATION, FIELD(model.n_unused_layers), SIZE_OR_0, .is_imported = true},
    {POSITIONS, FIELD(model.yarn.factor), AMOUNT, .needs = PT_HAS_ROTATION,
     .source = "model.position_embedding_type model.yarn_rotary_scaling_factor "
               "model.rotary_scaling_factor model.rope_type"},
    {POSITIONS, FIELD(model.yarn.beta_fast), AMOUNT, .needs = PT_HAS_YARN_BANDS,
     .source = "model.yarn_beta_fast model.beta_fast"},
    {POSITIONS, FIELD(model.yarn.beta_slow), AMOUNT, .needs = PT_HAS_YARN_BANDS,
     .source = "model.yarn_beta_slow model.beta_slow"},
    {POSITIONS, FIELD(model.yarn.original_context), COUNT, .needs = PT_HAS_YARN_BANDS,
     .source = "model.yarn_original_max_position_embeddings "
               "model.original_max_position_embeddings"},
    {POSITIONS, FIELD(model.yarn.rounds_range), FLAG, .needs = PT_HAS_YARN_BANDS,
     .source = "model.yarn_correction_range_round_to_int"},
    {POSITIONS, FIELD(model.yarn.amplitude), AMOUNT, .needs = PT_HAS_YARN,
     .source = "model.yarn_mscale model.mscale model.yarn_mscale_all_dim model.mscale_all_dim "
               "model.yarn_rotary_scaling_factor model.rotary_scaling_factor model.rope_type"},
    {ARCHITECTURE, FIELD(model.latent.q_lora_rank), COUNT, .needs = PT_HAS_LATENT,
     .source = "model.q_lora_rank"},
    {ARCHITECTURE, FIELD(model.latent.kv_lora_rank), SIZE, .needs = PT_HAS_LATENT,
     .source = "model.kv_lora_rank"},
    {ARCHITECTURE, FIELD(model.latent.qk_head_dim), SIZE, .needs = PT_HAS_LATENT,
     .source = "model.qk_head_dim"},
    {ARCHITECTURE, FIELD(model.latent.qk_pos_emb_head_dim), SIZE, .needs = PT_HAS_LATENT,
     .source = "model.qk_pos_emb_head_dim"},
    {ARCHITECTURE, FIELD(model.latent.v_head_dim), SIZE, .needs = PT_HAS_LATENT,
     .source = "model.v_head_dim"},
    {ARCHITECTURE, FIELD(model.latent.norm_epsilon), AMOUNT, .needs = PT_HAS_LATENT_NORMS,
     .source = "model.layernorm_epsilon"},
    {ARCHITECTURE, FIELD(model.moe.n_experts), EXPERTS, .needs = PT_HAS_EXPERTS,
     .source = "model.num_moe_experts"},
    {ARCHITECTURE, FIELD(model.moe.ffn_hidden_size), SIZE, .needs = PT_HAS_EXPERTS,
     .source = "model.moe_ffn_hidden_size model.ffn_hidden_size"},
    {ARCHITECTURE, FIELD(model.moe.shared_hidden_size), COUNT, .needs = PT_HAS_EXPERTS,
     .source = "model.moe_shared_expert_intermediate_size"},
    {ARCHITECTURE, FIELD(model.moe.routing.function), ONE_OF(routers), .needs = PT_HAS_EXPERTS,
     .source = "model.moe_router_score_function model.moe_router_pre_softmax"},
    {ARCHITECTURE, FIELD(model.moe.routing.top_k), CHOSEN, .needs = PT_HAS_EXPERTS,
     .source = "model.moe_router_topk"},
    {ARCHITECTURE, FIELD(model.moe.routing.n_groups), COUNT,
     .needs = PT_HAS_EXPERTS | PT_HAS_GROUPS,
     .source = "model.moe_router_num_groups model.moe_router_group_topk"},
    {ARCHITECTURE, FIELD(model.moe.routing.top_groups), COUNT,
     .needs = PT_HAS_EXPERTS | PT_HAS_GROUPS,
     .source = "model.moe_router_group_topk model.moe_router_num_groups"},
    {ARCHITECTURE, FIELD(model.moe.routing.group_best), COUNT,
     .needs = PT_HAS_EXPERTS | PT_HAS_GROUPS,
     .source = "model.moe_router_group_topk model.moe_router_num_groups model.moe_router_topk"},
    {ARCHITECTURE, FIELD(model.moe.routing.normalised), FLAG, .needs = PT_HAS_EXPERTS,
     .source = "model.moe_router_score_function model.moe_router_pre_softmax "
               "model.moe_router_topk"},
    {ARCHITECTURE, FIELD(model.moe.routing.scale), AMOUNT, .needs = PT_HAS_EXPERTS,
     .source = "model.moe_router_topk_scaling_factor"},
    {TENSORS, FIELD(model.moe.has_expert_bias), FLAG, .needs = PT_HAS_EXPERTS,
     .source = "model.moe_router_enable_expert_bias"},
    {TRAINING, FIELD(model.moe.bias_update_rate), AMOUNT},
    {TRAINING, FIELD(model.moe.aux_coeff), AMOUNT},
    {TRAINING, FIELD(model.moe.seq_aux_coeff), AMOUNT},
    {TRAINING, FIELD(model.moe.z_coeff), AMOUNT},
    {TRAINING, FIELD(model.moe.capacity_factor), AMOUNT,
     .source = "model.moe_expert_capacity_factor"},
    {TRAINING, FIELD(model.moe.pads_to_capacity), FLAG},
    {TRAINING, FIELD(model.moe.keeps_heaviest), FLAG},
    {LAYOUT, STORED(expert_slices, model.expert_tensor_parallel_size), COUNT},
    {LAYOUT, FIELD(ddp.inner), ONE_OF(inner_strategies)},
    {LAYOUT, FIELD(ddp.outer), ONE_OF(outer_strategies)},
    {TRAINING, FIELD(precision.weights), ONE_OF(dtypes)},
    {TRAINING, FIELD(precision.gradients), ONE_OF(dtypes)},
    {TRAINING, FIELD(precision.wire), ONE_OF(dtypes)},
    {TRAINING, FIELD(precision.master), ONE_OF(masters)},
    {TRAINING, FIELD(precision.m), ONE_OF(moments)},
    {TRAINING, FIELD(precision.v), ONE_OF(moments)},
    {TRAINING, FIELD(optimizer.has_decoupled_lr), FLAG},
    {LAYOUT, FIELD(optimizer.offload_fraction), AMOUNT},
    {TRAINING, FIELD(optimizer.muon.dtype), ONE_OF(dtypes)},
    {TRAINING, FIELD(optimizer.scaler.initial_scale), AMOUNT},
    {TRAINING, FIELD(optimizer.scaler.min_scale), AMOUNT},
    {TRAINING, FIELD(optimizer.scaler.growth_factor), AMOUNT},
    {TRAINING, FIELD(optimizer.scaler.backoff_factor), AMOUNT},
    {TRAINING, FIELD(optimizer.scaler.window), COUNT},
    {TRAINING, FIELD(optimizer.scaler.hysteresis), COUNT},
    {TRAINING, FIELD(optimizer.scaler.refills_when_clean), FLAG},
    {TRAINING, QUANTISED(recipe), ONE_OF(recipes), .n_resolved_choices = PT_BLOCKWISE_RECIPE},
    {TRAINING, QUANTISED(hybrid), FLAG},
    {TRAINING, QUANTISED(wgrad), FLAG},
    {TRAINING, QUANTISED(param_gather), FLAG},
    {TRAINING, QUANTISED(margin), COUNT},
    {TRAINING, QUANTISED(amax_history_len), COUNT},
    {TRAINING, QUANTISED(amax_is_largest), FLAG},
    {TRAINING, STORED(narrow.wide_at_start, quantised.n_bf16_at_start), COUNT},
    {TRAINING, STORED(narrow.wide_at_end, quantised.n_bf16_at_end), COUNT},
    {OPERATION, STORED(train.exit_signal_number, train.exit_signal), SIZE_OR_0},
    {OPERATION, STORED(checkpoint.pretrained_model, checkpoint.pretrained_checkpoint), TEXT},
    {OPERATION, FIELD(checkpoint.pretrained_run), TEXT},
    {LAYOUT, FIELD(determinism), ONE_OF(determinism)},
    {LAYOUT, FIELD(world_size), SIZE},
    {INTERMEDIATE, RAW(model_ranks), COUNT},
    {INTERMEDIATE, RAW(expert_ranks), COUNT},
    {INTERMEDIATE, RAW(dp), COUNT},
    {INTERMEDIATE, RAW(dp_cp), COUNT},
    {INTERMEDIATE, RAW(edp), COUNT},
    {INTERMEDIATE, RAW(context_pieces), COUNT},
    {INTERMEDIATE, RAW(sequence_pieces), COUNT},
    {INTERMEDIATE, RAW(chunks), COUNT},
    {INTERMEDIATE, RAW(written_chunks), COUNT},
    {INTERMEDIATE, RAW(written_layers), COUNT},
    {INTERMEDIATE, RAW(counted_layers), COUNT},
    {INTERMEDIATE, RAW(end_stages), COUNT},
    {INTERMEDIATE, RAW(end_layers), COUNT},
    {INTERMEDIATE, RAW(train_microbatches), COUNT},
    {INTERMEDIATE, RAW(has_attention), FLAG},
    {INTERMEDIATE, RAW(has_latents), FLAG},
    {INTERMEDIATE, RAW(has_mlp), FLAG},
    {INTERMEDIATE, RAW(has_experts), FLAG},
    {INTERMEDIATE, RAW(eligible_experts), AMOUNT},
    {INTERMEDIATE, RAW(samples_at_once), LENGTH},
    {INTERMEDIATE, RAW(microbatches), COUNT},
    {INTERMEDIATE, RAW(sublayers), COUNT},
    {INTERMEDIATE, RAW(rotary_width), COUNT},
    {INTERMEDIATE, RAW(wanted_warmup), AMOUNT},
    {INTERMEDIATE, RAW(skipped_rules), TEXT},
    {INTERMEDIATE, RAW(unseen_data), TEXT},
    {INTERMEDIATE, RAW(json_data), TEXT},
    {INTERMEDIATE, RAW(text_data), TEXT},
    {POSITIONS, RAW(imported.sliding_window), LENGTH},
    {POSITIONS, RAW(imported.yarn_amplitude), POSITIVE},
    {ARCHITECTURE, RAW(imported.latent_epsilon), POSITIVE},
    {ARCHITECTURE, RAW(imported.normalised), FLAG},
    {TRAINING, RAW(imported.eos_token_id), WHOLE("[-9e15, 9e15]"), .is_imported = true},
    {TRAINING, RAW(imported.pad_token_id), WHOLE("[-9e15, 9e15]"), .is_imported = true},
};
/* clang-format on */

const int pt_schema_count = PT_LENGTH(pt_schema);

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

bool pt_key_within(const char *key, const char *outer)
{
    size_t length = strlen(outer);
    return strncmp(key, outer, length) == 0 && (!key[length] || key[length] == '.');
}

bool pt_key_defines_model(const pt_key *key)
{
    return key->role == PT_ROLE_ARCHITECTURE || key->role == PT_ROLE_TENSORS ||
           key->role == PT_ROLE_POSITIONS;
}

bool pt_key_values_agree(const pt_key *key, double number, double exact)
{
    return number == exact || (key->type == PT_REAL && fabs(number - exact) <= 1e-6 * exact);
}

bool pt_key_is_imported(const pt_key *key)
{
    /* An imported model lists its layers, and never sets a pattern. */
    return key->is_imported || (pt_key_defines_model(key) && key->type != PT_TEXT);
}
