/* Rules on the shapes of recurrent layers. Those on splitting them are the mesh's. */
#include "config/rules/terms.h"

#define MAMBA ON("has_mamba")
#define DELTA_NETS ON("has_delta_nets")
#define HEADS_KEY "model.mamba_num_heads"
#define GROUPS_KEY "model.mamba_num_groups"
#define KEY_HEADS_KEY "model.linear_num_key_heads"
#define VALUE_HEADS_KEY "model.linear_num_value_heads"
#define MAMBA_KEYS                                                                                 \
    GROUPS_KEY " model.mamba_head_dim model.mamba_state_dim model.mamba_conv_kernel_dim"
#define DELTA_NET_KEYS                                                                             \
    KEY_HEADS_KEY " " VALUE_HEADS_KEY " model.linear_key_head_dim model.linear_value_head_dim "    \
                  "model.linear_conv_kernel_dim"

/* clang-format off */
WHEN(heads_unfit, MAMBA && (!pt_divides(1, GET(HEADS_KEY)) || GET(HEADS_KEY) > 8192))
WHEN(groups_uneven, MAMBA && !heads_unfit(s) && !pt_divides(GET(GROUPS_KEY), GET(HEADS_KEY)))
WHEN(key_heads_uneven, DELTA_NETS && !pt_divides(GET(KEY_HEADS_KEY), GET(VALUE_HEADS_KEY)))
WHEN(mamba_keys_unused, !MAMBA && !IS_SET("model.family") &&
     (CHANGED(MAMBA_KEYS) || ON(HEADS_KEY)))
WHEN(delta_net_keys_unused, !DELTA_NETS && !IS_SET("model.family") &&
     CHANGED(DELTA_NET_KEYS))
WHEN(frequency_unused, WRITTEN(DELTA_FREQUENCY_KEY) && (PATTERN || (!ON(VARIANT_KEY) && !DELTA_NETS)))
WHEN(activation_differs, DELTA_NETS && GET("model.activation_func") != PT_SILU)
WHEN(norm_differs, DELTA_NETS && GET("model.normalization") != PT_RMS_NORM)

const pt_rule pt_recurrent_rules[] = {
    {.id = "delta-layers", .kind = PT_REFUSE,
     .message = DELTA_FREQUENCY_KEY " is not a period, or a 0 or a 1 for each layer"},
    {.id = "recurrent-heads", .kind = PT_REFUSE, .broken = heads_unfit,
     .keys = "model.mamba_head_dim " HEADS_KEY " model.hidden_size",
     .message = "twice a hidden size of {model.hidden_size} is not a whole number of Mamba heads "
                "of {model.mamba_head_dim}, up to 8192",
     .fix = "Set " HEADS_KEY ", or another model.mamba_head_dim."},
    {.id = "recurrent-heads", .kind = PT_REFUSE, .broken = groups_uneven,
     .keys = GROUPS_KEY " " HEADS_KEY,
     .message = "{" HEADS_KEY "} Mamba heads do not split into {" GROUPS_KEY "} groups",
     .fix = "Set " GROUPS_KEY " to {divisors " HEADS_KEY "}."},
    {.id = "recurrent-heads", .kind = PT_REFUSE, .broken = key_heads_uneven,
     .keys = KEY_HEADS_KEY " " VALUE_HEADS_KEY,
     .message = "a delta net's {" VALUE_HEADS_KEY "} value heads do not split over its "
                "{" KEY_HEADS_KEY "} key heads",
     .fix = "Set " KEY_HEADS_KEY " to {divisors " VALUE_HEADS_KEY "}."},
    {.id = "recurrent-unused", .kind = PT_WARN, .broken = mamba_keys_unused,
     .keys = HEADS_KEY " " MAMBA_KEYS,
     .message = "these keys have no effect without Mamba layers: {*}",
     .fix = "Put an M in " PATTERN_KEY ", or remove them."},
    {.id = "recurrent-unused", .kind = PT_WARN, .broken = delta_net_keys_unused,
     .keys = DELTA_NET_KEYS,
     .message = "these keys have no effect without gated delta nets: {*}",
     .fix = "Set " VARIANT_KEY "=gated_delta_net and " DELTA_FREQUENCY_KEY ", or remove them."},
    {.id = "recurrent-unused", .kind = PT_WARN, .broken = frequency_unused,
     .keys = DELTA_FREQUENCY_KEY " " VARIANT_KEY " " PATTERN_KEY,
     .message = DELTA_FREQUENCY_KEY " has no effect beside a pattern, or without " VARIANT_KEY,
     .fix = "Set " VARIANT_KEY "=gated_delta_net, or in a pattern write G for each delta net."},
    {.id = "delta-activation", .kind = PT_WARN, .broken = activation_differs,
     .keys = "model.activation_func " VARIANT_KEY " " PATTERN_KEY,
     .message = "gated delta nets use SiLU, where Megatron's would use {model.activation_func}",
     .fix = "Set model.activation_func=silu to train the same model as Megatron."},
    {.id = "delta-norm", .kind = PT_WARN, .broken = norm_differs,
     .keys = "model.normalization " VARIANT_KEY " " PATTERN_KEY,
     .message = "gated delta nets end in an RMSNorm, where Megatron's would end in a "
                "{model.normalization}",
     .fix = "Set model.normalization=RMSNorm to train the same model as Megatron."},
    {0},
};
/* clang-format on */
