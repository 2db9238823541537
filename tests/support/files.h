/* Scratch memory and files that last until the test ends. Each test is a process of its own. */
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#include "base/arena.h"

/* For the test's own thread. */
pt_arena *test_arena(void);
#define text_of(...) pt_arena_printf(test_arena(), __VA_ARGS__)

/* A path inside this test's scratch folder, whose parent folders exist. */
const char *scratch_path(const char *name);

/* Both return scratch_path(name). */
const char *write_bytes(const char *name, const void *bytes, size_t count);
const char *write_text(const char *name, const char *text);

/* The whole file with a NUL after it. `count` may be NULL. */
char *read_file(const char *path, size_t *count);

#define expect_contains(text, part)                                                                \
    cr_expect(strstr(text, part), "no \"%s\" in: %s", (const char *)(part), (const char *)(text))

#define assert_ok(call, err) cr_assert_eq(call, PT_OK, "%s", (err).message)
