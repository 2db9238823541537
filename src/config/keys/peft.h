/* The schema's rows for adapters. */
/* clang-format off */
    {TRAINING, FIELD(peft.dim), WHOLE("[1, 65536]"), .fallback = "32",
     .help = "Rank of each LoRA adapter. Any peft key turns adapters on, and freezes all other "
             "weights."},
    {TRAINING, FIELD(peft.alpha), REAL("(0, 1e9]"), .fallback = "32",
     .help = "An adapter's output is scaled by alpha / dim."},
    {TRAINING, FIELD(peft.use_rslora), FLAG, .fallback = "false",
     .help = "Rank-stabilised LoRA, which scales by alpha / √dim instead."},
    {TRAINING, FIELD(peft.target_modules), .type = PT_NAMES,
     .help = "Linear layers that get adapters: last names such as linear_qkv or linear_q, or whole "
             "paths with *. By default every projection of attention and the MLPs."},
    {TRAINING, FIELD(peft.exclude_modules), .type = PT_NAMES,
     .help = "Linear layers that get no adapter. Without target_modules, all others but routers "
             "get one."},
    {TRAINING, FIELD(peft.canonical), FLAG, .fallback = "false",
     .help = "Gives q, k, v, gate and up an adapter each, as CanonicalLoRA does, instead of one "
             "for each fused layer."},
    {TRAINING, FIELD(peft.dropout), BELOW_ONE, .fallback = "0",
     .help = "Dropout rate in the adapters. The frozen layer sees none."},
    {TRAINING, FIELD(peft.dropout_position), ONE_OF(dropout_positions), .fallback = "pre",
     .help = "Whether dropout falls on an adapter's input (pre) or on its output (post)."},
    {TRAINING, FIELD(peft.lora_A_init_method), ONE_OF(factor_inits), .fallback = "xavier",
     .help = "Initialiser of the factor that reads the input."},
    {TRAINING, FIELD(peft.lora_B_init_method), ONE_OF(factor_inits), .fallback = "zero",
     .help = "Initialiser of the factor that writes the output."},
    {TRAINING, FIELD(peft.share_expert_adapters), FLAG, .fallback = "true",
     .help = "One adapter serves all of a layer's routed experts. With false, each has its own."},
    {TRAINING, FIELD(peft.experts_shared_outer_loras), FLAG, .fallback = "false",
     .help = "Routed experts share only the factors of the hidden width: fc1's A and fc2's B."},
    {TRAINING, FIELD(peft.normalize_moe_lora), FLAG, .fallback = "false",
     .help = "Divides the rank of the routed experts' adapters by moe_router_topk."},
    {TRAINING, FIELD(peft.double_expert_fc1_rank), FLAG, .fallback = "false",
     .help = "Doubles the rank and alpha of the routed experts' adapter over both gate and up, as "
             "PEFT does."},
    {OPERATION, FIELD(peft.adapter_path), TEXT,
     .help = "A Hugging Face PEFT folder to go on from. It supplies the rank, scale and targets."},

    {TRAINING, FIELD(peft.enabled), FLAG},
