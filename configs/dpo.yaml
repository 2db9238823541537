# DPO on preference pairs, from a model that already holds conversations. Add peft.dim for adapters.
# docs/fine-tuning.md is the guide. Set the three paths, here or on the command line.
checkpoint:
  pretrained_checkpoint: models/SmolLM2-135M-Instruct
  save: run-dpo

dataset:
  dataset_root: data/pairs

model:
  seq_length: 1024

mixed_precision: bf16_mixed

dpo:
  beta: 0.1

train:
  num_epochs: 1
  global_batch_size: 32
  micro_batch_size: 1

optimizer:
  lr: 1.0e-6  # With adapters, 1e-5.
  adam_beta2: 0.98
  weight_decay: 0.0

scheduler:
  lr_decay_style: cosine
  lr_warmup_fraction: 0.05

logger:
  log_interval: 1
