/* Lists of names with spaces between, as the tables write them. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* Whether `name` is one of the list's names. */
static inline bool pt_words_have(const char *words, const char *name)
{
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length && strncmp(words, name, length) == 0 && !name[length])
            return true;
    }
    return false;
}
