/* Turns the objects of a saved file into plain values. */
#include <string.h>

#include "base/count.h"
#include "base/file.h"
#include "config/bridge/python.h"
#include "config/words.h"
#include "config/yaml/scalar.h"

static const pt_node *member(const pt_node *object, const char *name)
{
    for (int i = 0; object->kind == PT_MAPPING && i < object->count; i++)
        if (strcmp(object->items[i].key, name) == 0)
            return &object->items[i];
    return NULL;
}

static const char *text_of(const pt_node *node)
{
    return node && node->kind == PT_SCALAR ? node->text : NULL;
}

static bool says(const pt_node *object, const char *name, const char *value)
{
    const char *text = text_of(member(object, name));
    return text && pt_scalar_same(text, value);
}

bool pt_python_is_object(const pt_node *node)
{
    return member(node, "_target_");
}

bool pt_python_is_saved_handler(const pt_node *section, const pt_node *item)
{
    if (strcmp(item->key, "exit_signal_handler") != 0)
        return false;
    const pt_node *signal = member(section, "exit_signal");
    return pt_python_is_object(section) && signal && pt_python_is_object(signal);
}

/* Whether the object has no members but `names`, which spaces separate, and Hydra's own. */
static bool has_only(const pt_node *object, const char *names)
{
    for (int i = 0; i < object->count; i++) {
        const char *key = object->items[i].key;
        if (!pt_words_have("_target_ _call_ _partial_ _args_", key) && !pt_words_have(names, key))
            return false;
    }
    return true;
}

/* Older files have only the member's number, which counts from 1. */
static const char *enum_member(pt_arena *arena, const char *target, const char *argument,
                               const char *name)
{
    static const char *const numbered[][8] = {
        {"AttnBackend", "flash", "fused", "unfused", "local", "auto"},
        {"CudaGraphScope", "full_iteration", "attn", "mlp", "moe", "moe_router", "moe_preprocess",
         "mamba"},
    };
    if (strcmp(target, "signal.Signals") == 0)
        return argument;
    if (strncmp(target, "megatron.", strlen("megatron.")) != 0 || !strstr(target, ".enums."))
        return NULL;
    for (int i = 0; i < PT_LENGTH(numbered) && !name; i++)
        for (int k = 1; k < PT_LENGTH(numbered[i]); k++)
            if (pt_scalar_same_name(target, numbered[i][0]) &&
                strcmp(argument, pt_arena_printf(arena, "%d", k)) == 0)
                return numbered[i][k];
    return name ? name : argument;
}

/* Some of Megatron-Bridge's Gemma providers have their own copy of the tanh GELU. */
static const char *function_name(const char *target)
{
    const char *name = pt_scalar_megatron_name(target);
    return name && strcmp(name, "openai_gelu") == 0 ? "fast_gelu" : target;
}

static const char *plain_text(pt_arena *arena, const char *key, const pt_node *object)
{
    const char *target = text_of(member(object, "_target_"));
    const pt_node *arguments = member(object, "_args_");
    int n_arguments = arguments ? arguments->count : 0;
    if (!target || (arguments && arguments->kind != PT_LIST))
        return NULL;
    bool is_partial = says(object, "_partial_", "true");
    if (pt_file_has_suffix(key, "init_method")) {
        bool is_normal = strcmp(target, "torch.nn.init.normal_") == 0 && is_partial &&
                         !n_arguments && has_only(object, "mean std") &&
                         (!member(object, "mean") || says(object, "mean", "0"));
        return is_normal ? text_of(member(object, "std")) : NULL;
    }
    if (is_partial || says(object, "_call_", "false"))
        return !n_arguments && has_only(object, "use_transformer_engine") ? function_name(target)
                                                                          : NULL;
    if (n_arguments == 1 && text_of(arguments->items) && has_only(object, "_name_"))
        return enum_member(arena, target, arguments->items->text,
                           text_of(member(object, "_name_")));
    return NULL;
}

pt_node pt_python_value(pt_arena *arena, const char *key, const pt_node *node)
{
    pt_node value = *node;
    const char *text = plain_text(arena, key, node);
    if (text) {
        value.kind = PT_SCALAR;
        value.text = text;
        value.count = 0;
    } else if (node->kind == PT_LIST) {
        value.items = PT_NEW(arena, pt_node, node->count);
        for (int i = 0; i < node->count; i++)
            value.items[i] = pt_python_value(arena, key, &node->items[i]);
    }
    return value;
}
