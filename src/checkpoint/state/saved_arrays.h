/* What a checkpoint calls the arrays of a tensor, for both saving and loading. */
#pragma once

#include "checkpoint/format/manifest.h"
#include "optim/update.h"

/* A block-scaled second moment is stored and saved as its square root, since v itself could
 * underflow. */
static inline const char *pt_saved_name(pt_arena *arena, const pt_tensor *tensor, int array,
                                        bool scaled)
{
    const char *suffix = array == PT_MASTER ? "" : array == PT_M ? ":m" : scaled ? ":sqrt_v" : ":v";
    return pt_arena_printf(arena, "%s%s", tensor->name, suffix);
}

typedef struct {
    const pt_saved_array *array; /* NULL if the checkpoint lacks it. */
    bool is_root;
} pt_found_array;

/* Finds a tensor's array, whether it was saved as itself or as its square root. */
static inline pt_found_array pt_saved_find(pt_arena *arena, const pt_manifest *manifest,
                                           const pt_tensor *tensor, int array)
{
    const pt_saved_array *plain =
        pt_manifest_find(manifest, pt_saved_name(arena, tensor, array, false));
    if (plain || array != PT_V)
        return (pt_found_array){.array = plain, .is_root = false};
    return (pt_found_array){
        .array = pt_manifest_find(manifest, pt_saved_name(arena, tensor, array, true)),
        .is_root = true};
}

/* The name of a tensor's columns of pt_plan_amax_history(), under delayed FP8 scaling. */
static inline const char *pt_saved_amaxes_name(pt_arena *arena, const pt_tensor *tensor)
{
    return pt_arena_printf(arena, "%s:amaxes", tensor->name);
}

/* Under adapters, a checkpoint leaves out the model's own weights. */
static inline bool pt_tensor_is_saved(const pt_tensor *tensor, const pt_config *config)
{
    return !config->peft.enabled || pt_tensor_is_adapter(tensor);
}

/* A run that only evaluates freezes its tensors, but the checkpoint that it reads has moments. */
static inline bool pt_tensor_has_array(const pt_tensor *tensor, int array)
{
    return array == PT_MASTER ||
           (tensor->role != PT_BALANCING && (array == PT_M || tensor->rule == PT_ADAM));
}
