# GPT-2 small, for 8 GPUs. The rate, batch and warm-up are GPT-3 Small's (Brown et al. 2020,
# table 2.1 and appendix B), without dropout, as no token is seen twice.
model:
  num_layers: 12
  hidden_size: 768
  num_attention_heads: 12
  seq_length: 1024
  vocab_size: 50257
  activation_func: fast_gelu
  hidden_dropout: 0.0
  attention_dropout: 0.0

mixed_precision: bf16_mixed

ddp:
  use_distributed_optimizer: true
  overlap_grad_reduce: true
  overlap_param_gather: true

# Add data_path; or mock, for made-up tokens.
dataset:
  split: "9999,1,0"

# 10B tokens.
train:
  train_iters: 20000
  global_batch_size: 512
  micro_batch_size: 32
  eval_interval: 1000
  eval_iters: 8

optimizer:
  lr: 6.0e-4
  min_lr: 6.0e-5
  adam_beta2: 0.95
  adam_eps: 1.0e-8
  weight_decay: 0.1
  clip_grad: 1.0

scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 700

logger:
  log_interval: 10
  log_throughput: true
