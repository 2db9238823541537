/* What this build can do, and where its other files are. */
#pragma once

/* Prints what --version shows. It loads no library, so it works on any machine. */
void pt_build_print(void);

/* In an installed ptrain, sets PTRAIN_DATADIR unless the user has. Recipes name their text files by
 * it. Call it before any thread starts. */
void pt_build_set_datadir(void);
