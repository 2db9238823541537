# Run from this folder.
checkpoint:
  pretrained_checkpoint: ../model
model:
  seq_length: 96
dataset:
  dataset_root: data
  shuffle: false
  do_validation: false
  do_test: false
train:
  num_epochs: 1
  global_batch_size: 12
  micro_batch_size: 1
optimizer:
  lr: 0.003
  min_lr: 0.0003
  clip_grad: 1.0
  adam_beta1: 0.9
  adam_beta2: 0.95
  adam_eps: 1.0e-5
  weight_decay: 0.1
scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 3
  lr_warmup_init: 0.0003
