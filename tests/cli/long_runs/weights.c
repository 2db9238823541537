#include "cli/long_runs/weights.h"

#include "base/safetensors.h"
#include "support/files.h"

exported_tensor read_exported(const char *folder, const char *name)
{
    pt_stored_tensors list = {0};
    pt_error err;
    const char *path = scratch_path(text_of("%s/model.safetensors", folder));
    assert_ok(pt_safetensors_list(&list, test_arena(), path, &err), err);
    const pt_stored_tensor *t = list.tensors, *end = t + list.count;
    while (t < end && strcmp(t->name, name) != 0)
        t++;
    cr_assert(t < end, "%s has no %s", folder, name);
    exported_tensor out = {.count = t->bytes / pt_dtype_bytes(t->dtype)};
    out.values = PT_NEW(test_arena(), float, out.count);
    assert_ok(pt_safetensors_read(t, 0, out.count, out.values, &err), err);
    return out;
}
