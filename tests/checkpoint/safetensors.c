/* Damaged safetensors files. */
#include <unistd.h>

#include "base/count.h"
#include "base/safetensors.h"
#include "checkpoint/hf_model.h"

#define ENTRY(name, shape, offsets)                                                                \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
#define HEADER(shape, offsets) "{" ENTRY("w", shape, offsets) "}"
#define MAX "9223372036854775807"

static void expect_refused(const char *path, const char *cause)
{
    pt_stored_tensors list = {0};
    pt_error err = {{0}};
    cr_expect_eq(pt_safetensors_list(&list, test_arena(), path, &err), PT_ERR_INPUT, "%s", cause);
    expect_contains(err.message, path);
    expect_contains(err.message, cause);
}

Test(safetensors, a_header_that_misdescribes_the_data_is_refused)
{
    static const char *const cases[][2] = {
        {"[]", "not a safetensors file"},
        {"{\"w\":", "damaged header at byte 13"},
        {"{\"w\":3}", "needs a dtype"},
        {HEADER("[4]", "[0,16,32]"), "needs a dtype"},
        {HEADER("[4]", "[0,16.0]"), "needs a dtype"},
        {HEADER("4", "[0,16]"), "its shape"},
        {HEADER("[-2,-2]", "[0,16]"), "its shape"},
        {HEADER("[\"4\"]", "[0,16]"), "its shape"},
        {HEADER("[" MAX ",2]", "[0,16]"), "its shape"},
        {HEADER("[4611686018427387908]", "[0,16]"), "16 bytes for"},
        {HEADER("[5]", "[0,16]"), "16 bytes for 5 elements"},
        {HEADER("[4]", "[-16,0]"), "no range"},
        {HEADER("[4]", "[16,0]"), "no range"},
        {HEADER("[4]", "[0," MAX "]"), "no range"},
        {HEADER("[3]", "[4,16]"), "\"w\" starts at byte"},
        {HEADER("[3]", "[0,12]"), "is damaged: it ends at byte"},
        {HEADER("[5]", "[0,20]"), "is truncated"},
        {"{" ENTRY("a", "[3]", "[0,12]") "," ENTRY("b", "[2]", "[8,16]") "}", "\"b\" starts at"},
        {"{" ENTRY("a", "[4]", "[0,16]") "," ENTRY("a", "[4]", "[0,16]") "}", "duplicate"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_refused(write_safetensors("w", cases[i][0], NULL, 16), cases[i][1]);
}

Test(safetensors, a_cut_anywhere_is_named_with_its_offset)
{
    const char *header = HEADER("[4]", "[0,16]"), *path = write_safetensors("w", header, NULL, 16);
    for (int bytes = 8 + (int)strlen(header) + 15; bytes >= 0; bytes--) {
        cr_assert_eq(truncate(path, bytes), 0);
        expect_refused(path, bytes ? text_of("truncated: it ends at byte %d,", bytes) : "empty");
    }
}

Test(safetensors, what_a_failed_download_leaves_is_named)
{
    expect_refused(write_text("page", "<!DOCTYPE html>"), "not a safetensors file");
    expect_refused(write_text("lfs", "version https://git-lfs.github.com/spec/v1"), "git lfs pull");
}

Test(safetensors, scalars_and_empty_tensors_are_whole_files)
{
    const char *header = "{" ENTRY("one", "[]", "[0,4]") "," ENTRY("none", "[0,3]", "[0,0]") "}  ";
    float stored = 1.5f, value = 0;
    pt_stored_tensors list = {0};
    pt_error err;
    const char *path = write_safetensors("w", header, &stored, 4);
    assert_ok(pt_safetensors_list(&list, test_arena(), path, &err), err);
    cr_assert_eq(list.count, 2);
    assert_ok(pt_safetensors_read(&list.tensors[1], 0, 1, &value, &err), err);
    cr_expect_eq(value, stored);
}
