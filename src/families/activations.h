/* Translates between transformers' names for activations and those of model.activation_func. */
#pragma once

#define PT_ACTIVATION_KEY "model.activation_func"

/* Each returns NULL for a name that the other side lacks. */
const char *pt_activation_ours(const char *theirs);
const char *pt_activation_theirs(const char *ours);
