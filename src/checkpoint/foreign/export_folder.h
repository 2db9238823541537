/* Makes the folder of an export, which appears whole or not at all. */
#pragma once

#include "checkpoint/format/reader.h"

/* Sets `*out` to the folder's path with links resolved. Refuses a folder that is not empty, or that
 * a rename cannot replace. */
pt_status pt_export_folder_locate(const char **out, pt_arena *arena, const char *folder,
                                  pt_error *err);

/* Sets `*out` to the config.json that the run imported, or to NULL. The caller owns it. */
pt_status pt_export_folder_imported_config(json_t **out, pt_arena *arena, pt_reader *reader,
                                           pt_error *err);

/* Writes an export's own files into `draft`. The one that loaders look for comes last, so that
 * nothing loads what a killed export left. */
typedef pt_status pt_export_filler(void *context, const char *draft, pt_error *err);

/* Writes the files that the checkpoint carries, except config.json, and then those of `fill`. */
pt_status pt_export_folder_write(const char *destination, pt_reader *reader, pt_export_filler *fill,
                                 void *context, pt_error *err);

pt_status pt_export_folder_write_text(const char *draft, const char *name, const char *text,
                                      pt_error *err);
