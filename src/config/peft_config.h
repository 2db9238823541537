/* The resolved `peft` section: low-rank adapters (LoRA) over frozen weights. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { PT_XAVIER_INIT, PT_KAIMING_INIT, PT_NORMAL_INIT, PT_ZERO_INIT } pt_factor_init;

/* Dropout falls on an adapter's input, or on its output. */
typedef enum { PT_DROPOUT_PRE, PT_DROPOUT_POST } pt_dropout_position;

typedef struct {
    bool enabled;
    const char *adapter_path; /* A PEFT folder to go on from, or NULL. */

    /* Globs with spaces between, or NULL. Without targets, every projection is one. */
    const char *target_modules, *exclude_modules;
    bool canonical; /* Each part of a fused layer has an adapter of its own, whatever its name. */

    int64_t dim;
    double alpha, dropout;
    bool use_rslora;
    pt_dropout_position dropout_position;
    pt_factor_init lora_A_init_method, lora_B_init_method;
    bool share_expert_adapters, experts_shared_outer_loras, normalize_moe_lora;
    bool double_expert_fc1_rank;
} pt_peft_config;
