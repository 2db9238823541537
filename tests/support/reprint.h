/* Holds --print to its promise. */
#pragma once

#include "config/print.h"
#include "support/files.h"

/* Prints a configuration that has no errors, and then prints that text. */
static inline pt_printed_config expect_reads_back(pt_config_request request, const char *what)
{
    pt_printed_config first, second;
    pt_findings before = {0}, after = {0};
    pt_error err;
    request.all_warnings = true;
    cr_assert_eq(pt_config_print(&first, test_arena(), &request, &before, &err), PT_OK, "%s: %s",
                 what, err.message);
    cr_assert_not_null(first.yaml, "%s: %s", what, before.items[0].message);
    request = (pt_config_request){
        .yaml = first.yaml, .world_size = request.world_size, .all_warnings = true};
    assert_ok(pt_config_print(&second, test_arena(), &request, &after, &err), err);
    cr_assert(second.yaml && strcmp(second.yaml, first.yaml) == 0, "%s prints anew", what);
    cr_expect_leq(after.count, before.count, "%s", what);
    if (first.config)
        cr_expect_eq(pt_config_fingerprint(second.config), pt_config_fingerprint(first.config),
                     "%s", what);
    return first;
}
