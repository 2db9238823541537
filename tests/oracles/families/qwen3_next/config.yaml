# Run from this folder. The architecture comes from model/config.json.
checkpoint:
  pretrained_checkpoint: model
model:
  seq_length: 16
  moe_aux_loss_coeff: 0.0
dataset:
  data_path: ../../train/text.txt
  split: "100,0,0"
  shuffle: false
train:
  train_iters: 12
  global_batch_size: 24
  micro_batch_size: 1
optimizer:
  optimizer: adam
  lr: 0.003
  min_lr: 0.0003
  clip_grad: 1.0
  adam_beta1: 0.9
  adam_beta2: 0.95
  adam_eps: 1.0e-5
  weight_decay: 0.0
scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 3
  lr_warmup_init: 0.0003
