/* Sets keys from the fields of a Hugging Face config.json. Each `name` tells messages which field a
 * value came from. */
#pragma once

#include "config/settings.h"
#include "families/fields.h"

#define FOLDER_KEY "checkpoint.pretrained_checkpoint"
#define SEEDED_KEY "model.hf_model_id"

typedef struct {
    pt_conversion conversion; /* It comes first, so that its callbacks can find the importer. */
    pt_settings *settings;
    const char *key; /* It names the model: FOLDER_KEY, or SEEDED_KEY for the architecture alone. */
    pt_node place;   /* Findings point to this place in config.json. */
    bool *is_fixed;  /* For each row of the schema, whether pt_import_fix() has been given it. */
} pt_importer;

/* Whether the written keys name a model to take the architecture from. */
bool pt_import_is_asked(const pt_settings *s);

/* Whether the folder is a checkpoint of ours, or holds some, and so has nothing to import. */
bool pt_import_is_run(pt_settings *s, const char *folder);

/* Sets every key that the family's descriptor and config.json determine, and checks the extras. */
void pt_import_model(pt_importer *im, const char *folder);

/* These import the parts that all families with RoPE describe alike. */
void pt_import_rope(pt_importer *im);
void pt_import_window(pt_importer *im);

/* Returns a copy of the fields of RoPE, as the written keys change them. The caller owns it. */
json_t *pt_import_override_rope(pt_importer *im, const json_t *imported);

/* Whether a written key replaces the imported field `name`, which is then reported. */
bool pt_import_replaces_rotation(pt_importer *im, const char *key, const char *name,
                                 double imported);

/* Lets a written model.vocab_size that is larger replace the imported one. */
void pt_import_override_vocabulary(pt_importer *im);

/* Reports what else would change transformers' result: in config.json, and in `folder` unless that
 * is NULL. */
void pt_import_check_extras(pt_importer *im, const char *folder);

/* Within `container`, unquotes numbers and flags, and puts every other text in lower case. */
void pt_import_respell(pt_settings *s, json_t *container);

void pt_import_refuse(pt_importer *im, const char *message, const char *fix);

/* Refuses a field's value, and says what ptrain takes instead. */
void pt_import_refuse_value(pt_importer *im, const char *name, const char *text,
                            const char *wanted);

/* Refuses a written key that contradicts the imported model. */
void pt_import_refuse_key(pt_settings *s, const char *key, const char *message);

/* Each sets a part of the architecture, which a written key may repeat but not contradict. */
void pt_import_fix(pt_importer *im, const char *key, const char *name, const char *text);
void pt_import_number(pt_importer *im, const char *key, const char *name, double number);
void pt_import_flag(pt_importer *im, const char *key, const char *name, bool flag);
void pt_import_field(pt_importer *im, const char *key, const json_t *object, const char *name);

/* Sets a default, which a written key replaces. */
void pt_import_suggest(pt_importer *im, const char *key, const char *name, const char *text);

/* Forgets what was written for keys that describe the imported model in other words. */
void pt_import_excuse(pt_importer *im, const char *keys);

/* Whether the folder has a file or folder of that name. */
bool pt_import_holds(pt_settings *s, const char *folder, const char *name);

/* Whether the name is that of one update's checkpoint, such as iter_0000012. */
bool pt_import_names_an_update(const char *name);
