# Supervised fine-tuning of every weight, for any Hugging Face model that ptrain imports.
# docs/fine-tuning.md is the guide. Set the three paths, here or on the command line.
checkpoint:
  pretrained_checkpoint: models/SmolLM2-135M-Instruct
  save: run-sft

dataset:
  dataset_root: data/chat

model:
  seq_length: 2048

mixed_precision: bf16_mixed

train:
  num_epochs: 2
  global_batch_size: 32
  micro_batch_size: 1

optimizer:
  lr: 1.0e-4  # For a model of billions of parameters, 1e-5.
  adam_beta2: 0.98
  weight_decay: 0.0

scheduler:
  lr_decay_style: cosine
  lr_warmup_fraction: 0.05

logger:
  log_interval: 1
