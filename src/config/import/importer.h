/* Turns the fields of a Hugging Face config.json into keys. `name` says where a value came from. */
#pragma once

#include <jansson.h>

#include "config/settings.h"

#define FOLDER_KEY "checkpoint.pretrained_checkpoint"

typedef struct {
    pt_settings *settings;
    pt_node place; /* Of config.json. */
    json_t *root;
    pt_family family;
} pt_importer;

/* Whether the folder is a checkpoint of ours, or holds some, and so has nothing to import. */
bool pt_import_is_run(pt_settings *s, const char *folder);

/* The parts of a model that have files of their own. */
void pt_import_rope(pt_importer *im);
void pt_import_experts(pt_importer *im);

/* Reports what else would change transformers' result: in config.json, and in `folder` unless that
 * is NULL. */
void pt_import_check_extras(pt_importer *im, const char *folder);

/* Within `container`, unquotes numbers and flags, and puts every other text in lower case. */
void pt_import_respell(pt_settings *s, json_t *container);

/* NULL for a null too. */
json_t *pt_import_member(const json_t *object, const char *name);

/* Whether Python would take the value, or the root's field, for true. */
bool pt_import_is_truthy(const json_t *value);
bool pt_import_says(const pt_importer *im, const char *name);
const char *pt_import_text(pt_settings *s, const json_t *value);

void pt_import_refuse(pt_importer *im, const char *message, const char *fix);
void pt_import_refuse_field(pt_importer *im, const char *name, const json_t *value);

/* Each sets a part of the architecture, which a written key may repeat but not contradict. */
void pt_import_fix(pt_importer *im, const char *key, const char *name, const char *text);
void pt_import_number(pt_importer *im, const char *key, const char *name, double number);
void pt_import_flag(pt_importer *im, const char *key, const char *name, bool flag);
void pt_import_field(pt_importer *im, const char *key, const json_t *object, const char *name);

/* Forgets what was written for keys that describe the imported model in other words. */
void pt_import_excuse(pt_importer *im, const char *keys);

/* As pt_import_field(), for a field that the others determine where it is null. */
void pt_import_field_or(pt_importer *im, const char *key, const char *name, double otherwise);

/* A default, which a written key replaces. A null or an absent field gives 0. */
void pt_import_suggest(pt_importer *im, const char *key, const char *name, const json_t *field);
void pt_import_suggest_field(pt_importer *im, const char *key, const char *name);

bool pt_import_holds(pt_settings *s, const char *folder, const char *name);

/* As iter_0000012 does. */
bool pt_import_names_an_update(const char *name);
