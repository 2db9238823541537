/* Keeps a run from training on bytes that the user did not mean as tokens. */
#pragma once

#include "base/arena.h"
#include "base/file.h"
#include "config/config.h"

/* Refuses a file that is not plain text, saying what it is and what to do. */
pt_status pt_text_check_file(const char *path, const pt_file_head *head, bool byte_tokens,
                             pt_error *err);

/* Returns "CRLF line ends" or "a byte-order mark" if the text has them, and otherwise NULL. */
const char *pt_text_check_oddity(const pt_file_head *head);

/* Refuses text at `path` for an imported model that has a tokenizer of its own. */
pt_status pt_text_check_model(pt_arena *arena, const pt_config *config, const char *path,
                              pt_error *err);

/* Refuses text at `path` for a model whose tokenizer lies in `tokenizer`. */
pt_status pt_text_check_refuse_bytes(const char *path, const char *tokenizer, pt_error *err);
