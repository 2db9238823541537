/* The choices that users can write, beyond those that the enums of config.h name. */
#pragma once

#include "config/config.h"

/* The most choices that one key may have. */
enum { PT_MAX_CHOICES = 9 };

/* The bits of model.cuda_graph_modules besides those of pt_module. */
enum {
    PT_WHOLE_LAYER_SCOPE = 1 << 2,
    PT_ITERATION_SCOPE = 1 << 3,
    PT_ROUTER_SCOPE = 1 << 5,
    PT_PREPROCESS_SCOPE = 1 << 6,

};

/* The bits of model.recompute_modules besides those of pt_module. */
enum { PT_EXPERT_ACTIVATION_PART = 1 << 5, PT_UNSUPPORTED_PARTS = 3 << 6 };

/* Resolving replaces these choices, so no field of pt_config holds them. */
enum { PT_FULL_RECOMPUTE = 1, PT_SELECTIVE_RECOMPUTE };
enum { PT_NCCL_BACKEND, PT_UCC_BACKEND };
enum { PT_YARN_POSITIONS = PT_NO_POSITIONS + 1 };
enum { PT_DIST_MUON = PT_MUON + 1 };
enum { PT_MEDIUM_PRODUCTS, PT_HIGH_PRODUCTS, PT_HIGHEST_PRODUCTS };
enum { PT_ALL_E4M3 = 1, PT_HYBRID_FP8 };
enum { PT_BLOCKWISE_RECIPE = PT_NVFP4 + 1 };
enum { PT_AUX_LOSS, PT_SEQ_AUX_LOSS, PT_NO_BALANCING };
