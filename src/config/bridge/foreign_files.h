/* Recognises the files that lie beside a saved configuration, and are mistaken for one. */
#pragma once

#include "config/settings.h"

typedef struct {
    const char *what, *fix; /* NULL for a file that may be ours. */
} pt_foreign_file;

/* Recognises a file by its name, before it is read. */
pt_foreign_file pt_foreign_file_at(pt_settings *s, const char *path);

/* Recognises a file by its top-level keys. */
pt_foreign_file pt_foreign_file_of(const pt_node *root);
