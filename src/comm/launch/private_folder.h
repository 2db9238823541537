/* A folder that only this user can enter, as far as its file system allows, in which processes on
 * any node leave small files for each other. Every call looks it up anew, so it sees what other
 * nodes have done. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes the folder if need be. The file appears whole, and never replaces one. Returns 0 or an
 * errno: EEXIST for a name that is taken, and EPERM for a folder that is not private. */
int pt_private_write(const char *folder, const char *name, const void *data, size_t bytes);

/* Reads `bytes` of a file. Returns false if it is missing or shorter. */
bool pt_private_read(const char *folder, const char *name, void *out, size_t bytes);

/* Says whether the file exists. The name "." asks after the folder itself. */
bool pt_private_holds(const char *folder, const char *name);

void pt_private_unlink(const char *folder, const char *name);

/* Removes the folder with its files. */
void pt_private_remove(const char *folder);
