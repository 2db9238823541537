/* Megatron-Bridge's providers for Gemma spell some settings in ways of their own. */
#pragma once

#include "config/settings.h"

#define WINDOW_BASE_KEY "model.window_rotary_base"
#define INTERLEAVING_KEY "model.interleaved_attn_pattern"

/* Before binding: turns a pair of rotary bases into a leaf for each. */
void pt_gemma_split_bases(pt_settings *s);

/* After importing: gives the usual keys the values that the other spellings mean. */
void pt_gemma_respell(pt_settings *s);
