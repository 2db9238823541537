# Run from this folder. The architecture comes from model/config.json.
checkpoint:
  pretrained_checkpoint: model
model:
  seq_length: 32
dataset:
  data_path: ../text.txt
  split: "100,0,0"
  shuffle: false
train:
  train_iters: 12
  global_batch_size: 24
  micro_batch_size: 1
optimizer:
  optimizer: sgd
  lr: 0.1
  min_lr: 0.01
  clip_grad: 1.0
  sgd_momentum: 0.8
  weight_decay: 0.05
scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 3
  lr_warmup_init: 0.01
