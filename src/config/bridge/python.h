/* The Python that Megatron-Bridge names in a saved run_config.yaml. None of it is ever run: a name
 * either has a known meaning or is refused. */
#pragma once

#include "config/settings.h"

#define NESTED_MODEL_KEY "model.transformer"

/* Whether the node is a saved Python object: a mapping with a _target_. */
bool pt_python_is_object(const pt_node *node);

/* Whether `item` is the exit_signal_handler of a `section` that Bridge saved, as the Python object
 * beside it shows. False is only Bridge's default there, and would lose work on SIGTERM. */
bool pt_python_is_saved_handler(const pt_node *section, const pt_node *item);

/* The plain value of `key` that `node`, or each item of a list, stands for: a function's name, an
 * enum's member, an initialiser's deviation. Any other object stays, for its key to judge. */
pt_node pt_python_value(pt_arena *arena, const char *key, const pt_node *node);

/* Whether `key` names the class of a section. */
bool pt_python_names_class(const char *key);

/* Turns model.transformer.x into model.x, but keeps the nested _target_ apart from the model's. */
const char *pt_python_flat_key(pt_settings *s, const char *key);

/* Refuses unknown classes, and sets the defaults of the known. Comes before any key is bound. */
void pt_python_read_classes(pt_settings *s);

/* Whether `key` lies in a section whose class was refused, and so may be one of that class's. */
bool pt_python_is_foreign(const pt_settings *s, const char *key);
