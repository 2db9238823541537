/* What to do in place of a key of Megatron-Bridge that ptrain refuses or ignores. */
#pragma once

/* Returns whole sentences of advice, or NULL if nothing here serves the key's purpose. */
const char *pt_alternative_to(const char *key);
