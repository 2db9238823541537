/* An input is a safetensors file, as fuzz_write_safetensors() takes it. */
#include "base/safetensors.h"

#include "fuzz/harness.h"

void fuzz(pt_arena *arena, fuzz_input input)
{
    fuzz_write_safetensors(arena, input);
    pt_stored_tensors list = {0};
    pt_error err = {{0}};
    if (!fuzz_accepted(pt_safetensors_list(&list, arena, "model.safetensors", &err), &err))
        return;
    for (int64_t i = 0; i < list.count; i++) {
        const pt_stored_tensor *t = &list.tensors[i];
        if (!t->readable)
            continue;
        int64_t count = t->bytes / pt_dtype_bytes(t->dtype);
        float *values = PT_NEW(arena, float, count);
        fuzz_require(pt_safetensors_read(t, 0, count, values, &err) == PT_OK, err.message);
        if (t->n_dims == 2)
            fuzz_require(pt_safetensors_read_transposed(t, 0, count, values, &err) == PT_OK,
                         err.message);
    }
}
