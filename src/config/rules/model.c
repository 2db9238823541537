/* Rules on the model's shape and size. */
#include <string.h>

#include "config/longrope.h"
#include "config/rules/conditions.h"

#define ROPE (GET("model.position_embedding_type") == PT_ROPE)

static double head_width(pt_settings *s)
{
    return fmax(GET("model.kv_channels"), GET("model.latent.v_head_dim"));
}

static double qkv_width(pt_settings *s)
{
    double n_queries = GET("model.num_attention_heads") * (1 + GET("model.attention_output_gate"));
    return (n_queries + 2 * GET("model.num_query_groups")) * head_width(s);
}

static double latent_width(pt_settings *s)
{
    return GET("model.latent.q_lora_rank") + GET("model.latent.kv_lora_rank") +
           GET("model.latent.qk_pos_emb_head_dim") + GET("model.moe_latent_size");
}

/* A bound on what a recurrent layer keeps for each token, its share of the states included. */
static double recurrent_width(pt_settings *s)
{
    double n_heads = fmax(GET("model.mamba_num_heads"), GET("model.linear_num_value_heads"));
    return n_heads * PT_WIDEST_SCAN * (4.0 + 2.0 * PT_WIDEST_SCAN / PT_SCAN_CHUNK);
}

/* The experts of a layer are stacked in one matrix. */
static double experts_width(pt_settings *s)
{
    double gated = 1 + GET("model.gated_linear_unit");
    return gated * GET("model.moe.shared_hidden_size") +
           GET("model.moe.n_experts") *
               fmax(gated * GET("model.moe.ffn_hidden_size"),
                    fmax(GET("model.hidden_size"), GET("model.moe_latent_size")));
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

static bool parts_too_wide(pt_settings *s)
{
    return !too_wide(s) && fmax(latent_width(s), experts_width(s)) > INT32_MAX;
}

static bool too_long(pt_settings *s)
{
    return fmax(microbatch_tokens(s), GET("model.num_attention_heads") * SEQUENCE) > INT32_MAX;
}

/* A bound on parameters and activations that leaves room for their bytes, copies and sums. */
static bool too_many_elements(pt_settings *s)
{
    double hidden = fmax(GET("model.hidden_size"), latent_width(s));
    double mixers = ON("has_mamba") || ON("has_delta_nets") ? recurrent_width(s) : 0;
    double columns =
        GET("sublayers") * (mixers + qkv_width(s) + fc1_width(s) + experts_width(s) + hidden) +
        GET("model.vocab_size") + GET("model.max_position_embeddings");
    return !too_wide(s) && !parts_too_wide(s) && !too_long(s) &&
           columns * (hidden + microbatch_tokens(s)) > 0x1p52;
}

static bool too_many_tokens(pt_settings *s)
{
    double samples = fmax(GET("train.train_iters") * GET("train.global_batch_size"),
                          GET("validation.eval_iters") * GET("validation.eval_global_batch_size"));
    return samples > 0x1p53 || samples * (SEQUENCE + 1) > 0x1p62;
}

static bool window_misshapen(pt_settings *s)
{
    const pt_value *window = pt_settings_read(s, "model.window_size");
    double left = window->numbers[0], right = window->numbers[1];
    return window->set && (window->number != 2 || left != floor(left) ||
                           strstr(window->text, ".000") || (right != 0 && right != -1));
}

static bool rope_keys_unused(pt_settings *s)
{
    return !ROPE && !LATENT &&
           (GET("model.rotary_base") != 10000 || GET("model.rotary_percent") != 1 ||
            GET("model.seq_len_interpolation_factor") != 1 || ON("model.rope_scaling") ||
            ON("model.rotary_interleaved") || ON("model.window_rotary_base") ||
            IS_SET(SHORT_FACTORS_KEY));
}

/* clang-format off */
WHEN(groups_uneven, !pt_divides(GET("model.num_query_groups"), GET("model.num_attention_heads")))
WHEN(head_width_uneven, !pt_divides(1, GET("model.kv_channels")))
WHEN(head_too_wide, head_width(s) > PT_WIDEST_HEAD && !too_wide(s) && !too_many_elements(s))
WHEN(plain_head_too_wide, head_too_wide(s) && !LATENT)
WHEN(latent_head_too_wide, head_too_wide(s) && LATENT)
WHEN(rotary_width_odd, ROPE && !LATENT && !head_width_uneven(s) &&
     (GET("rotary_width") == 0 || !pt_divides(2, GET("rotary_width"))))
WHEN(bands_reversed, ON("model.rope_scaling") &&
     GET("model.low_freq_factor") >= GET("model.high_freq_factor"))
WHEN(rope_factor_unused, ROPE && !ON("model.rope_scaling") && GET("model.rope_scaling_factor") != 1 &&
     WRITTEN("model.rope_scaling_factor") && !ON("model.window_rotary_base"))
WHEN(rope_bands_unused, ROPE && !ON("model.rope_scaling") && !rope_factor_unused(s) &&
     (GET("model.low_freq_factor") != 1 || GET("model.high_freq_factor") != 4 ||
      GET("model.old_context_len") != 8192))
WHEN(pattern_unknown, PATTERN && !pt_layers_know_pattern(PATTERN))
WHEN(pattern_miscounts, PATTERN && !pattern_unknown(s) && !IS_SET("model.family") &&
     (double)strlen(PATTERN) != GET("model.num_layers"))
WHEN(prediction_left_out, ON("model.n_unused_layers") && !WRITTEN("model.mtp_num_layers") &&
     !ON("model.mtp_num_layers"))
WHEN(pattern_imported, PATTERN && IS_SET("model.family") && !ON("has_imported_pattern"))
WHEN(fusion_imported, (ON("model.bias_activation_fusion") || ON("model.use_te_activation_func")) &&
     GET("model.activation_func") == PT_GELU &&
     !WRITTEN("model.activation_func"))
WHEN(vocab_grown, ON("model.imported_vocab_size") && !new_rows_frozen(s))
WHEN(vocab_short, GET("model.vocab_size") < GET("tokenizer.vocab_size"))
WHEN(eod_beyond, WRITTEN("dataset.eod_id") && GET("dataset.eod_id") >= GET("model.vocab_size"))
WHEN(eod_missing, (ON("dataset.eod_mask_loss") || ON("dataset.reset_position_ids") ||
     ON("dataset.reset_attention_mask")) && GET("dataset.eod_id") < 0)
WHEN(sequence_longer, SEQUENCE > GET("model.seq_length"))
WHEN(positions_short, GET("model.position_embedding_type") == PT_LEARNED_POSITIONS &&
     !sequence_longer(s) && SEQUENCE > GET("model.max_position_embeddings"))
WHEN(window_skips_unused, IS_SET("model.window_attn_skip_freq") && !IS_SET("model.window_size") &&
     !IS_SET("imported.sliding_window"))

const pt_rule pt_model_rules[] = {
    {.id = "architecture", .kind = PT_REFUSE, .broken = pattern_imported,
     .keys = "model.hybrid_layer_pattern checkpoint.pretrained_checkpoint",
     .message = "the pattern {model.hybrid_layer_pattern} contradicts the imported "
                "{model.family} model",
     .fix = "Remove model.hybrid_layer_pattern."},
    {.id = "architecture", .kind = PT_REFUSE, .broken = fusion_imported,
     .keys = "model.bias_activation_fusion model.use_te_activation_func "
             "checkpoint.pretrained_checkpoint",
     .message = "a fused activation is the tanh GELU, but the imported model uses erf",
     .fix = "Set model.bias_activation_fusion and model.use_te_activation_func to false."},
    {.id = "imported-mtp", .kind = PT_WARN, .broken = prediction_left_out,
     .keys = "checkpoint.pretrained_checkpoint",
     .message = "the imported model's multi-token prediction layers ({model.n_unused_layers}) "
                "are not trained",
     .fix = "Set model.mtp_num_layers={model.n_unused_layers} to train them, or to 0 to leave them "
            "as they are."},
    {.id = "heads", .kind = PT_REFUSE, .broken = groups_uneven, .checks_records = true,
     .keys = "model.num_query_groups model.num_attention_heads",
     .message = "{model.num_attention_heads} attention heads do not split into "
                "{model.num_query_groups} groups",
     .fix = "Set model.num_query_groups to a divisor of {model.num_attention_heads}."},
    {.id = "head-width", .kind = PT_REFUSE, .broken = head_width_uneven,
     .keys = "model.num_attention_heads model.hidden_size model.kv_channels",
     .message = "a hidden size of {model.hidden_size} does not split over "
                "{model.num_attention_heads} heads",
     .fix = "Set model.num_attention_heads to a divisor of {model.hidden_size}, or set "
            "model.kv_channels."},
    {.id = "head-width", .kind = PT_REFUSE, .broken = plain_head_too_wide,
     .keys = "model.kv_channels model.num_attention_heads model.hidden_size",
     .message = "a head of {model.kv_channels} channels is wider than the 8192 that attention "
                "takes",
     .fix = "Use more and narrower heads."},
    {.id = "head-width", .kind = PT_REFUSE, .broken = latent_head_too_wide,
     .keys = "model.qk_head_dim model.qk_pos_emb_head_dim model.v_head_dim",
     .message = "a head's key of {model.kv_channels} channels, or its value of "
                "{model.v_head_dim}, is wider than the 8192 that attention takes",
     .fix = "Use more and narrower heads."},
    {.id = "rotary-width", .kind = PT_REFUSE, .broken = rotary_width_odd,
     .keys = "model.rotary_percent model.kv_channels model.hidden_size model.num_attention_heads",
     .message = "RoPE rotates pairs, but {model.rotary_percent} of a head of {model.kv_channels} "
                "is {rotary_width} channels",
     .fix = "Choose model.kv_channels and model.rotary_percent to give an even number, at least "
            "2."},
    {.id = "rope-bands", .kind = PT_REFUSE, .broken = bands_reversed,
     .keys = "model.low_freq_factor model.high_freq_factor",
     .message = "Llama-3's band from {model.low_freq_factor} to {model.high_freq_factor} is empty",
     .fix = "Set model.high_freq_factor above {model.low_freq_factor}."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = rope_keys_unused,
     .keys = "model.rotary_base model.rotary_percent model.rotary_interleaved model.rope_scaling "
             "model.seq_len_interpolation_factor model.window_rotary_base " SHORT_FACTORS_KEY " "
             "model.position_embedding_type",
     .message = "RoPE's keys have no effect with {model.position_embedding_type} positions: {*}",
     .fix = "Set model.position_embedding_type=rope, or remove them."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = rope_factor_unused,
     .keys = "model.rope_scaling_factor model.rope_scaling",
     .message = "a RoPE scaling factor of {model.rope_scaling_factor} has no effect while "
                "scaling is off",
     .fix = "Set model.rope_scaling=true, or remove the factor."},
    {.id = "rope-unused", .kind = PT_WARN, .broken = rope_bands_unused,
     .keys = "model.low_freq_factor model.high_freq_factor model.old_context_len "
             "model.rope_scaling",
     .message = "Llama-3's bands have no effect while scaling is off: {*}",
     .fix = "Set model.rope_scaling=true and model.rope_scaling_factor, or remove them."},
    {.id = "pattern", .kind = PT_REFUSE, .broken = pattern_unknown,
     .keys = "model.hybrid_layer_pattern",
     .message = "the pattern {model.hybrid_layer_pattern} holds a symbol that is unknown, or is "
                "one that ptrain does not support: sparse attention (D)",
     .fix = "Use only * for attention, + for latent attention, M for Mamba, G for a gated delta "
            "net, - for an MLP, E for experts, | between chunks of a pipeline, and / before a "
            "depth of multi-token prediction."},
    {.id = "pattern", .kind = PT_REFUSE, .broken = pattern_miscounts,
     .keys = "model.hybrid_layer_pattern model.num_layers",
     .message = "the pattern {model.hybrid_layer_pattern} does not have {model.num_layers} layers",
     .fix = "Write one symbol a layer, or set model.num_layers=null to count them."},
    {.id = "imported-changed", .kind = PT_WARN, .broken = vocab_grown,
     .keys = "model.vocab_size",
     .message = "the imported vocabulary of {model.imported_vocab_size} tokens grows to "
                "{model.vocab_size}",
     .fix = "Remove model.vocab_size, unless the model is meant to change."},
    {.id = "vocab", .kind = PT_REFUSE, .broken = vocab_short,
     .keys = "model.vocab_size tokenizer.vocab_size",
     .message = "the model's {model.vocab_size} tokens are fewer than the tokenizer's "
                "{tokenizer.vocab_size}",
     .fix = "Set model.vocab_size to at least {tokenizer.vocab_size}."},
    {.id = "vocab", .kind = PT_REFUSE, .broken = eod_beyond,
     .keys = "dataset.eod_id model.vocab_size",
     .message = "the end-of-document token {dataset.eod_id} lies beyond the model's "
                "{model.vocab_size}",
     .fix = "Set dataset.eod_id below {model.vocab_size}."},
    {.id = "eod", .kind = PT_REFUSE, .broken = eod_missing,
     .keys = "dataset.eod_mask_loss dataset.reset_position_ids dataset.reset_attention_mask "
             "dataset.eod_id",
     .message = "no token is known to end a document, which is needed for {*}",
     .fix = "Set dataset.eod_id to that token, or those keys to false."},
    {.id = "seq-length", .kind = PT_REFUSE, .broken = sequence_longer,
     .keys = "dataset.seq_length model.seq_length",
     .message = "samples of {dataset.seq_length} tokens are longer than the model's "
                "{model.seq_length}",
     .fix = "Set model.seq_length={dataset.seq_length}, or shorten dataset.seq_length."},
    {.id = "positions", .kind = PT_REFUSE, .broken = positions_short,
     .keys = "dataset.seq_length model.seq_length model.max_position_embeddings",
     .message = "{dataset.seq_length} tokens do not fit a table of "
                "{model.max_position_embeddings} positions",
     .fix = "Set model.seq_length and dataset.seq_length to at most "
            "{model.max_position_embeddings}."},
    {.id = "window", .kind = PT_REFUSE, .broken = window_misshapen,
     .keys = "model.window_size",
     .message = "{model.window_size} is not a causal window",
     .fix = "Set model.window_size=[N, 0] for a token to attend to itself and the N before it. "
            "Write N with no point."},
    {.id = "window-unused", .kind = PT_WARN, .broken = window_skips_unused,
     .keys = "model.window_attn_skip_freq model.window_size",
     .message = "model.window_attn_skip_freq has no effect without a window",
     .fix = "Set model.window_size, or remove model.window_attn_skip_freq."},
    {.id = "sizes", .kind = PT_REFUSE, .broken = too_wide, .checks_records = true,
     .keys = "model.ffn_hidden_size model.kv_channels model.num_attention_heads "
             "model.hidden_size model.vocab_size",
     .message = "a matrix has 2^31 rows or more, with {model.num_attention_heads} heads of "
                "{model.kv_channels}, an MLP of {model.ffn_hidden_size} and {model.vocab_size} "
                "tokens",
     .fix = "Make the model narrower."},
    {.id = "sizes", .kind = PT_REFUSE, .broken = parts_too_wide, .checks_records = true,
     .keys = EXPERTS_KEY " model.moe_ffn_hidden_size model.moe_shared_expert_intermediate_size "
             "model.q_lora_rank model.kv_lora_rank model.hidden_size",
     .message = "a layer's experts together, or its latents, have 2^31 rows or more: {*}",
     .fix = "Make them fewer or narrower."},
    {.id = "sizes", .kind = PT_REFUSE, .broken = too_long, .checks_records = true,
     .keys = "dataset.seq_length model.seq_length train.micro_batch_size "
             "validation.eval_micro_batch_size model.num_attention_heads",
     .message = "{dataset.seq_length} tokens times {model.num_attention_heads} heads, or times a "
                "microbatch of {train.micro_batch_size} ({validation.eval_micro_batch_size} to "
                "evaluate), reach 2^31",
     .fix = "Shorten the sequence, or make the microbatch smaller."},
    {.id = "sizes", .kind = PT_REFUSE, .broken = too_many_elements, .checks_records = true,
     .keys = "model.hidden_size model.num_layers model.ffn_hidden_size model.vocab_size",
     .message = "{model.num_layers} layers of width {model.hidden_size}, with an MLP of "
                "{model.ffn_hidden_size} and {model.vocab_size} tokens, come to over 2^52 values",
     .fix = "Make the model or the microbatch smaller."},
    {.id = "sizes", .kind = PT_REFUSE, .broken = too_many_tokens,
     .keys = "train.train_iters train.train_samples validation.eval_iters train.global_batch_size",
     .message = "{train.train_iters} updates, or {validation.eval_iters} batches of an "
                "evaluation, come to over 2^53 samples or 2^62 tokens",
     .fix = "Shorten the run."},
    {0},
};
/* clang-format on */
