/* Rules that name the settings which take a slow path on a GPU. A run knows its device, so there
 * the GPU itself warns. */
#include "config/rules/terms.h"
#include "device/op.h"

#define LOOKS_AHEAD (!s->request->will_run)
#define IN_FP32 (GET("precision.weights") == PT_F32)
#define ATTENDS (LOOKS_AHEAD && (ON("has_attention") || LATENT))
#define ATTENDS_FAR (ATTENDS && SEQUENCE >= PT_COSTLY_ATTENTION_KEYS)
#define PRECISION_KEYS "mixed_precision.bf16 mixed_precision.fp16"

static bool heads_are_odd(pt_settings *s)
{
    /* Refused sizes can give a width that is not finite, and so has no integer. */
    int64_t width = (int64_t)fmin(GET("model.kv_channels"), PT_WIDEST_HEAD);
    int64_t value_width = LATENT ? (int64_t)fmin(GET("model.v_head_dim"), PT_WIDEST_HEAD) : width;
    return ATTENDS_FAR && !IN_FP32 && !pt_attention_suits_tensor_cores(PT_BF16, width, value_width);
}

/* clang-format off */
WHEN(plain_heads_odd, !LATENT && heads_are_odd(s))
WHEN(latent_heads_odd, LATENT && heads_are_odd(s))
WHEN(backend_plain, ATTENDS && !IN_FP32 && GET("model.attention_backend") >= PT_UNFUSED)
WHEN(all_fp32, ATTENDS_FAR && IN_FP32)
WHEN(products_mixed, LOOKS_AHEAD && TRAINS && IN_FP32 && GET("precision.gradients") == PT_BF16)

const pt_rule pt_speed_rules[] = {
    {.id = "slow-on-gpu", .kind = PT_WARN, .broken = plain_heads_odd,
     .keys = "model.kv_channels model.hidden_size model.num_attention_heads",
     .message = "on a GPU, attention over heads of width {model.kv_channels} runs without tensor "
                "cores, many times slower",
     .fix = "Make model.kv_channels a multiple of 8, up to 256."},
    {.id = "slow-on-gpu", .kind = PT_WARN, .broken = latent_heads_odd,
     .keys = "model.qk_head_dim model.qk_pos_emb_head_dim model.v_head_dim",
     .message = "on a GPU, latent attention over keys of width {model.kv_channels} and values of "
                "{model.v_head_dim} runs without tensor cores, many times slower",
     .fix = "Make both widths multiples of 8, up to 256."},
    {.id = "slow-on-gpu", .kind = PT_WARN, .broken = backend_plain,
     .keys = "model.attention_backend",
     .message = "on a GPU, {*} runs attention without tensor cores, many times slower",
     .fix = "Set model.attention_backend=auto."},
    {.id = "slow-on-gpu", .kind = PT_WARN, .broken = all_fp32,
     .keys = "model.seq_length dataset.seq_length " PRECISION_KEYS,
     .message = "on a GPU, fp32 runs attention and matrix products without tensor cores, many "
                "times slower",
     .fix = "For a GPU, set mixed_precision=bf16_mixed."},
    {.id = "slow-on-gpu", .kind = PT_WARN, .broken = products_mixed,
     .keys = "ddp.megatron_fsdp_main_grads_dtype optimizer.main_grads_dtype " PRECISION_KEYS,
     .message = "on a GPU, bf16 gradients of fp32 weights are computed without cuBLASLt, many "
                "times slower",
     .fix = "Keep the gradients in fp32, or set mixed_precision=bf16_mixed."},
    {0},
};
/* clang-format on */
