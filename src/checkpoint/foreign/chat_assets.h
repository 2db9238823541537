/* Makes a model's files say how it was fine-tuned, so that an export is prompted as it was trained
 * and stops where it learnt to. */
#pragma once

#include <jansson.h>

#include "checkpoint/foreign/assets.h"

/* Puts the tokenizer, the chat template and the end-of-turn tokens of the examples among `assets`.
 * `record` is their examples.json. Refuses a tokenizer whose ids are not the model's. */
pt_status pt_chat_assets_update(pt_assets *assets, pt_arena *arena, const pt_config *config,
                                const json_t *record, pt_error *err);

/* For a stream of tokens, takes the files of tokenizer.tokenizer_model if that adds tokens to the
 * model's own, or may replace it under dataset.allow_other_tokenizer. */
pt_status pt_chat_assets_adopt_grown(pt_assets *assets, pt_arena *arena, const pt_config *config,
                                     pt_error *err);
