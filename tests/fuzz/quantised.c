/* An input is a config.json, a safetensors header and its tensors, in three parts. It is read as
 * each of two tensors: a matrix, and a stack of experts whose gates and ups alternate. */
#include "base/count.h"
#include "checkpoint/foreign/hf_weights.h"
#include "fuzz/harness.h"

static const pt_tensor tensors[] = {
    {.name = "output_layer.weight", .rows = 6, .cols = 7, .n_segments = 1, .segments = {42}},
    {.name = "decoder.layers.0.mlp.experts.linear_fc1.weight",
     .rows = 4,
     .cols = 32,
     .n_experts = 2,
     .n_segments = 2,
     .segments = {32, 32}},
};

static void expand(const pt_tensor *tensor)
{
    enum { STEP = 37 };
    pt_config config = {.model = {.family = "gpt_oss", .num_layers = 1},
                        .checkpoint.pretrained_checkpoint = "."};
    pt_hf_weights *weights;
    pt_error err = {{0}};
    if (!fuzz_accepted(pt_hf_weights_open(&weights, &config, tensor, 1, &err), &err))
        return;
    float values[STEP];
    for (int64_t at = 0, count = pt_tensor_count(tensor); at < count; at += STEP)
        fuzz_accepted(pt_hf_weights_read(weights, 0, at, pt_min(STEP, count - at), values, &err),
                      &err);
    pt_hf_weights_close(weights);
}

void fuzz(pt_arena *arena, fuzz_input input)
{
    fuzz_input weights = fuzz_split(&input, FUZZ_PARTS);
    if (!weights.data)
        return;
    fuzz_write("config.json", input);
    fuzz_write_safetensors(arena, weights);
    for (int i = 0; i < PT_LENGTH(tensors); i++)
        expand(&tensors[i]);
}
