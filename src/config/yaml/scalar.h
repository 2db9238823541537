/* The spellings that people use for flags, numbers and names. */
#pragma once

#include <stdbool.h>

/* Parses true, yes, on or 1, and their opposites, in any letter case. */
bool pt_scalar_flag(const char *text, bool *flag);

/* Parses forms such as 1e-4, 1_000 and .inf. It refuses NaN, and 010, which is 8 in YAML 1.1 and 10
 * in YAML 1.2. */
bool pt_scalar_number(const char *text, double *number);

/* Whether a point may separate thousands, as in 10.000 where commas mark decimals. */
bool pt_scalar_may_be_thousands(const char *text);

/* Advice on how to spell a number that was refused, which follows "a number"; or "". */
const char *pt_scalar_number_advice(const char *text, bool is_whole);

/* The last part of a Python name in the package megatron; NULL for any other. */
const char *pt_scalar_megatron_name(const char *name);

/* Compares names, ignoring letter case, - or _, Python's module prefixes, and bfloat16 or bf16. */
bool pt_scalar_same_name(const char *a, const char *b);

/* Whether both are the same flag, the same number or the same name. */
bool pt_scalar_same(const char *a, const char *b);
