/* An input is a PEFT folder for a tiny mixture of experts: its adapter_config.json, the header of
 * its adapter_model.safetensors, and optionally its ptrain_adapter.json. The tensors are zeros. */
#include <string.h>

#include "base/count.h"
#include "checkpoint/adapters/peft_match.h"
#include "checkpoint/adapters/peft_weights.h"
#include "config/import/peft_folder.h"
#include "fuzz/loading.h"

static void write_weights(pt_arena *arena, fuzz_input header)
{
    enum { MOST_BYTES = 1 << 20 };
    json_t *root = json_loadb(header.data, header.bytes, 0, NULL), *entry;
    int64_t data_bytes = 0, length = (int64_t)header.bytes;
    const char *name;
    json_object_foreach (root, name, entry)
        data_bytes =
            pt_max(data_bytes,
                   json_integer_value(json_array_get(json_object_get(entry, "data_offsets"), 1)));
    json_decref(root);
    size_t bytes = sizeof length + header.bytes + (size_t)pt_min(data_bytes, MOST_BYTES);
    char *file = memcpy(PT_NEW(arena, char, bytes), &length, sizeof length);
    memcpy(file + sizeof length, header.data, header.bytes);
    fuzz_write(PT_PEFT_WEIGHTS, (fuzz_input){.data = file, .bytes = bytes});
}

/* A folder that loading has accepted must be readable in full. */
static void read_all(pt_arena *arena, const pt_config *config)
{
    pt_model model = pt_model_build(arena, config);
    pt_peft_weights *weights;
    pt_error err = {{0}};
    fuzz_require(pt_peft_weights_open(&weights, config, &model, &err) == PT_OK, err.message);
    fuzz_require(pt_peft_weights_check(weights, NULL, 0, 1, &err) == PT_OK, err.message);
    for (const pt_tensor *t = model.tensors; t < model.tensors + model.n_tensors; t++) {
        pt_box all = pt_box_of((pt_range){0, pt_tensor_count(t)});
        if (pt_tensor_is_adapter(t))
            fuzz_require(pt_peft_weights_read(weights, t, all, PT_NEW(arena, float, all.cols),
                                              &err) == PT_OK,
                         err.message);
    }
    pt_peft_weights_close(weights);
}

void fuzz(pt_arena *arena, fuzz_input input)
{
    fuzz_input header = fuzz_split(&input, FUZZ_PARTS);
    if (!header.data)
        return;
    fuzz_write(PT_PEFT_FORM, fuzz_split(&header, FUZZ_PARTS));
    fuzz_write(PT_PEFT_CONFIG, input);
    write_weights(arena, header);
    const pt_config *config = fuzz_load(
        arena, &(pt_config_request){
                   .yaml = "checkpoint: {pretrained_checkpoint: " SOURCE_ROOT
                           "/tests/oracles/train/mixtral/model}\n"
                           "peft: {adapter_path: .}\n"
                           "dataset: {mock: true, seq_length: 2}\n"
                           "train: {train_iters: 2, micro_batch_size: 1, global_batch_size: 1}\n"
                           "optimizer: {lr: 0.1}\n",
                   .match_adapters = pt_peft_match_targets});
    if (config)
        read_all(arena, config);
}
