/* The schema's rows for recurrent layers. */
/* clang-format off */
    {ARCHITECTURE, FIELD(model.mamba_num_heads), HEADS, .resolved_range = "[0, 8192]",
     .needs = PT_HAS_MAMBA,
     .help = "Number of heads in a Mamba-2 layer (M); by default 2 × hidden_size / "
             "mamba_head_dim."},
    {ARCHITECTURE, FIELD(model.mamba_head_dim), SCAN_WIDTH, .fallback = "64",
     .needs = PT_HAS_MAMBA, .help = "Dimension of a Mamba head."},
    {ARCHITECTURE, FIELD(model.mamba_num_groups), HEADS, .fallback = "8", .needs = PT_HAS_MAMBA,
     .help = "Number of groups of Mamba heads. A group shares its B and C, and is normalised "
             "as one."},
    {ARCHITECTURE, FIELD(model.mamba_state_dim), SCAN_WIDTH, .fallback = "128",
     .needs = PT_HAS_MAMBA, .help = "Dimension of Mamba's state for each channel, and of B and C."},
    {ARCHITECTURE, FIELD(model.mamba_conv_kernel_dim), TAPS, .fallback = "4",
     .needs = PT_HAS_MAMBA, .help = "Width of Mamba's causal convolution. Megatron's is always 4."},
    {TENSORS, RAW(model.experimental_attention_variant), ONE_OF(attention_variants),
     .help = "Puts gated delta nets in the place of attention, in the layers that "
             "linear_attention_freq names."},
    {TENSORS, RAW(model.linear_attention_freq), .type = PT_TREE,
     .help = "With N, every Nth layer has attention and the others a gated delta net. A list has "
             "a 1 for each delta net."},
    {ARCHITECTURE, FIELD(model.linear_num_key_heads), HEADS, .fallback = "16",
     .needs = PT_HAS_DELTA_NET, .help = "Number of query and key heads in a gated delta net (G)."},
    {ARCHITECTURE, FIELD(model.linear_key_head_dim), SCAN_WIDTH, .fallback = "128",
     .needs = PT_HAS_DELTA_NET, .help = "Dimension of a delta net's query or key head."},
    {ARCHITECTURE, FIELD(model.linear_num_value_heads), HEADS, .fallback = "32",
     .needs = PT_HAS_DELTA_NET,
     .help = "Number of value heads in a delta net. Neighbours share a key head."},
    {ARCHITECTURE, FIELD(model.linear_value_head_dim), SCAN_WIDTH, .fallback = "128",
     .needs = PT_HAS_DELTA_NET, .help = "Dimension of a delta net's value head."},
    {ARCHITECTURE, FIELD(model.linear_conv_kernel_dim), TAPS, .fallback = "4",
     .needs = PT_HAS_DELTA_NET, .help = "Width of a delta net's causal convolution."},
    {TRAINING, FIELD(model.linear_log_uniform_dt), FLAG, .fallback = "false",
     .help = "Draws a delta net's initial dt_bias as Mamba's, so that its state lasts many tokens. "
             "Megatron's dt_bias of 1 makes most heads forget within one."},
    {INTERMEDIATE, RAW(has_mamba), FLAG},
    {INTERMEDIATE, RAW(has_delta_nets), FLAG},
