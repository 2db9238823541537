/* The short forms in which the parts of the rule table state their conditions. */
#pragma once

#include <math.h>

#include "config/layers.h"
#include "config/pipeline.h"
#include "config/rules/mesh_sizes.h"
#include "config/rules/rules.h"

#define SAYS(key) pt_settings_turned_on(s, key)
#define CHANGED(keys) pt_settings_changed(s, keys)
#define FSDP ON("ddp.use_megatron_fsdp")
#define FSDP_V(version) (FSDP && GET("ddp.megatron_fsdp_version") == (version))
#define DISTOPT ON("ddp.use_distributed_optimizer")
#define LAYERWISE ON("optimizer.use_layer_wise_distributed_optimizer")
#define PAO ON("optimizer.use_precision_aware_optimizer")
#define MUON (GET("optimizer.optimizer") == PT_MUON)
#define TRAINS (!ON("validation.skip_train"))
#define SEQUENCE GET("dataset.seq_length")
#define TP GET(TP_KEY)
#define CP GET(CP_KEY)
#define PP GET(PP_KEY)
#define VPP GET(VPP_KEY)
#define EP GET(EP_KEY)
#define ETP GET(ETP_KEY)
#define LATENT ON("has_latents")
#define MOE ON("has_experts")
#define PATTERN (pt_settings_read(s, PATTERN_KEY)->text)
#define INSTANCES GET(INSTANCES_KEY)
#define SHARES_KV_HEADS (ON("has_attention") && TP > GET("model.num_query_groups"))
#define QUANTISED_KEYS "mixed_precision.fp8 mixed_precision.fp4 model.fp8 model.fp4"

#define WHEN(name, condition)                                                                      \
    static bool name(pt_settings *s)                                                               \
    {                                                                                              \
        return condition;                                                                          \
    }
