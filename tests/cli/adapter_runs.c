#include "cli/adapter_runs.h"

void copy_base(const char *oracle)
{
    write_text("base.yaml", "checkpoint: {pretrained_checkpoint: base}\n"
                            "model: {seq_length: 8, hidden_dropout: 0, attention_dropout: 0}\n"
                            "dataset: {split: '1,0,0', shuffle: false}\n"
                            "train: {train_iters: 4, global_batch_size: 4, micro_batch_size: 1}\n"
                            "optimizer: {lr: 0.003}\n");
    expect_exit(0, text_of("rm -rf base saved && cp -r " ORACLES "/train/%s/model base", oracle));
}

double first_loss(const char *settings)
{
    expect_exit(0, text_of("rm -f metrics.jsonl && " ON_BASE STOP(1) "%s", settings));
    return metric("loss").values[0];
}

void nudge_last_value(const char *name)
{
    size_t bytes;
    char *data = read_file(scratch_path(name), &bytes);
    data[bytes - 4] ^= 1;
    write_bytes(name, data, bytes);
}
