/* Rules on the model's shape and size. */
#include <string.h>

#include "config/rules/terms.h"

#define ROPE (GET("model.position_embedding_type") == PT_ROPE)

static double head_width(pt_settings *s)
{
    return fmax(GET("model.kv_channels"), GET("model.latent.v_head_dim"));
}

static double qkv_width(pt_settings *s)
{
    return (GET("model.num_attention_heads") + 2 * GET("model.num_query_groups")) * head_width(s);
}

static double latent_width(pt_settings *s)
{
    return GET("model.latent.q_lora_rank") + GET("model.latent.kv_lora_rank") +
           GET("model.latent.qk_pos_emb_head_dim");
}

/* The experts of a layer are stacked in one matrix. */
static double experts_width(pt_settings *s)
{
    double gated = 1 + GET("model.gated_linear_unit");
    return gated * GET("model.moe.shared_hidden_size") +
           GET("model.moe.n_experts") *
               fmax(gated * GET("model.moe.ffn_hidden_size"), GET("model.hidden_size"));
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
    double columns = GET("sublayers") * (qkv_width(s) + fc1_width(s) + experts_width(s) + hidden) +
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
            ON("model.rotary_interleaved"));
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
     WRITTEN("model.rope_scaling_factor"))
WHEN(rope_bands_unused, ROPE && !ON("model.rope_scaling") && !rope_factor_unused(s) &&
     (GET("model.low_freq_factor") != 1 || GET("model.high_freq_factor") != 4 ||
      GET("model.old_context_len") != 8192))
WHEN(pattern_unknown, PATTERN && !pt_layers_know_pattern(PATTERN))
WHEN(pattern_miscounts, PATTERN && !pattern_unknown(s) && !IS_SET("model.family") &&
     (double)strlen(PATTERN) != GET("model.num_layers"))
WHEN(prediction_left_out, ON("model.n_unused_layers"))
WHEN(pattern_imported, PATTERN && IS_SET("model.family"))
WHEN(fusion_imported, (ON("model.bias_activation_fusion") || ON("model.use_te_activation_func")) &&
     GET("model.activation_func") == PT_GELU &&
     !WRITTEN("model.activation_func"))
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
    {"architecture", PT_REFUSE, pattern_imported,
     "model.hybrid_layer_pattern checkpoint.pretrained_checkpoint",
     "the pattern {model.hybrid_layer_pattern} contradicts the imported {model.family} model",
     "Remove model.hybrid_layer_pattern."},
    {"architecture", PT_REFUSE, fusion_imported,
     "model.bias_activation_fusion model.use_te_activation_func checkpoint.pretrained_checkpoint",
     "a fused activation is the tanh GELU, but the imported model uses erf",
     "Set model.bias_activation_fusion and model.use_te_activation_func to false."},
    {"imported-mtp", PT_WARN, prediction_left_out, "checkpoint.pretrained_checkpoint",
     "the imported model's multi-token prediction layers ({model.n_unused_layers}) are left out",
     "The rest trains without them. If the weights lack them too, set num_nextn_predict_layers to 0 "
     "in config.json."},
    {"heads", PT_REFUSE, groups_uneven, "model.num_query_groups model.num_attention_heads",
     "{model.num_attention_heads} attention heads do not split into {model.num_query_groups} groups",
     "Set model.num_query_groups to a divisor of {model.num_attention_heads}."},
    {"head-width", PT_REFUSE, head_width_uneven,
     "model.num_attention_heads model.hidden_size model.kv_channels",
     "a hidden size of {model.hidden_size} does not split over {model.num_attention_heads} heads",
     "Set model.num_attention_heads to a divisor of {model.hidden_size}, or set model.kv_channels."},
    {"head-width", PT_REFUSE, plain_head_too_wide,
     "model.kv_channels model.num_attention_heads model.hidden_size",
     "a head of {model.kv_channels} channels is wider than the 8192 that attention takes",
     "Use more and narrower heads."},
    {"head-width", PT_REFUSE, latent_head_too_wide,
     "model.qk_head_dim model.qk_pos_emb_head_dim model.v_head_dim",
     "a head's key of {model.kv_channels} channels, or its value of {model.v_head_dim}, is wider "
     "than the 8192 that attention takes",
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
     "the pattern {model.hybrid_layer_pattern} holds a symbol that is unknown, or is one that "
     "ptrain does not support: Mamba (M), gated delta net (G), sparse attention (D) or multi-token "
     "prediction (/)",
     "Use only * for attention, + for latent attention, - for an MLP, E for experts, and | between "
     "chunks of a pipeline."},
    {"pattern", PT_REFUSE, pattern_miscounts, "model.hybrid_layer_pattern model.num_layers",
     "the pattern {model.hybrid_layer_pattern} does not have {model.num_layers} layers",
     "Write one symbol a layer, or set model.num_layers=null to count them."},
    {"vocab", PT_REFUSE, vocab_short, "model.vocab_size tokenizer.vocab_size",
     "the model's {model.vocab_size} tokens are fewer than the tokenizer's {tokenizer.vocab_size}",
     "Set model.vocab_size to at least {tokenizer.vocab_size}."},
    {"vocab", PT_REFUSE, eod_beyond, "dataset.eod_id model.vocab_size",
     "the end-of-document token {dataset.eod_id} lies beyond the model's {model.vocab_size}",
     "Set dataset.eod_id below {model.vocab_size}."},
    {"eod", PT_REFUSE, eod_missing,
     "dataset.eod_mask_loss dataset.reset_position_ids dataset.reset_attention_mask dataset.eod_id",
     "no token is known to end a document, which is needed for {*}",
     "Set dataset.eod_id to that token, or those keys to false."},
    {"seq-length", PT_REFUSE, sequence_longer, "dataset.seq_length model.seq_length",
     "samples of {dataset.seq_length} tokens are longer than the model's {model.seq_length}",
     "Set model.seq_length={dataset.seq_length}, or shorten dataset.seq_length."},
    {"positions", PT_REFUSE, positions_short,
     "dataset.seq_length model.seq_length model.max_position_embeddings",
     "{dataset.seq_length} tokens do not fit a table of {model.max_position_embeddings} positions",
     "Set model.seq_length and dataset.seq_length to at most {model.max_position_embeddings}."},
    {"window", PT_REFUSE, window_misshapen, "model.window_size",
     "{model.window_size} is not a causal window",
     "Set model.window_size=[N, 0] for a token to attend to itself and the N before it. "
     "Write N with no point."},
    {"window-unused", PT_WARN, window_skips_unused, "model.window_attn_skip_freq model.window_size",
     "model.window_attn_skip_freq has no effect without a window",
     "Set model.window_size, or remove model.window_attn_skip_freq."},
    {"sizes", PT_REFUSE, too_wide,
     "model.ffn_hidden_size model.kv_channels model.num_attention_heads model.hidden_size "
     "model.vocab_size",
     "a matrix has 2^31 rows or more, with {model.num_attention_heads} heads of "
     "{model.kv_channels}, an MLP of {model.ffn_hidden_size} and {model.vocab_size} tokens",
     "Make the model narrower."},
    {"sizes", PT_REFUSE, parts_too_wide,
     EXPERTS_KEY " model.moe_ffn_hidden_size model.moe_shared_expert_intermediate_size "
     "model.q_lora_rank model.kv_lora_rank model.hidden_size",
     "a layer's experts together, or its latents, have 2^31 rows or more: {*}",
     "Make them fewer or narrower."},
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
    {0},
};
/* clang-format on */
