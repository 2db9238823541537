/* What a user is told when the plug-in, the driver or the card will not do. */
#include <stdlib.h>

#include "cuda/device/gpu.h"
#include "support/files.h"
#include "support/process.h"

TestSuite(loading, .timeout = 120);

static const char *refusal(const char *setting, const char *value, int index)
{
    setenv(setting, value, 1);
    pt_device *device = NULL;
    pt_error err;
    cr_assert_eq(pt_cuda_entry.plugin->open(&device, (pt_cuda_options){.gpu = index}, &err),
                 PT_ERR_INPUT);
    expect_contains(err.message, "CUDA");
    return text_of("%s", err.message);
}

Test(loading, no_driver_is_told_from_an_old_one)
{
    const char *message = refusal("STANDIN_DRIVER", "0", 0);
    expect_contains(message, "no driver");
}

Test(loading, an_old_driver_is_named_with_the_version_needed)
{
    const char *message = refusal("STANDIN_DRIVER", "11040", 0);
    expect_contains(message, ".0 or later, and found one for CUDA 11.4");
}

Test(loading, hidden_gpus_are_traced_to_the_variable)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    const char *message = refusal("STANDIN_GPUS", "0", 0);
    expect_contains(message, "no GPU; CUDA_VISIBLE_DEVICES is \"\"");
}

Test(loading, a_gpu_beyond_the_last_is_refused)
{
    const char *message = refusal("STANDIN_GPUS", "2", 2);
    expect_contains(message, "GPU 2 is needed, and this process sees only 2");
}

Test(loading, an_old_card_is_refused)
{
    const char *message = refusal("STANDIN_SM", "75", 0);
    expect_contains(message, "is sm_75, and this build needs one of sm_");
}

Test(loading, a_card_too_small_to_open_says_how_small)
{
    const char *message = refusal("STANDIN_BYTES", "1048576", 0);
    expect_contains(message, "too little memory");
}

Test(loading, a_card_newer_than_the_build_runs_its_ptx)
{
    setenv("STANDIN_SM", "130", 1);
    gpu g = open_gpu(0);
    expect_contains(g.device->description, "sm_130");
    g.api->close(g.device);
}

Test(loading, gpus_are_counted_and_told_apart)
{
    setenv("STANDIN_GPUS", "2", 1);
    pt_cuda_system system;
    pt_gpu second;
    pt_error err;
    assert_ok(pt_cuda_entry.plugin->probe(&system, &err), err);
    assert_ok(pt_cuda_entry.plugin->describe(1, &second, &err), err);
    cr_expect_eq(system.n_gpus, 2);
    cr_expect_str_eq(second.uuid, "a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1");
}

/* Runs a copy of the executable beside the plug-in that the shell command makes. */
static const char *load_error(const char *making)
{
    outcome got = shell("cp " PTRAIN " . && %s && ./ptrain run " SOURCE_ROOT
                        "/tests/tiny.yaml dataset.mock=true --device cuda",
                        making);
    cr_expect_eq(got.status, PT_ERR_INPUT, "%s", got.err);
    return got.err;
}

Test(loading, a_plug_in_of_another_build_is_refused)
{
    write_text("other.c", "const char *pt_cuda_entry[2] = {\"0.0.0\"};\n");
    const char *message = load_error("cc -shared -fPIC other.c -o libptrain-cuda.so");
    expect_contains(message, "belongs to another build");
}

Test(loading, a_library_that_the_plug_in_lacks_is_named)
{
    write_text("empty.c", "int nothing;\n");
    const char *message = load_error(
        "cc -shared empty.c -o libgone.so && "
        "cc -shared empty.c -Wl,--no-as-needed -L. -lgone -o libptrain-cuda.so && rm libgone.so");
    expect_contains(message, "libgone.so");
    expect_contains(message, "LD_LIBRARY_PATH");
}
