# Llama 3.2 1B, for 8 GPUs. The optimizer and schedule are Llama 2 7B's (Touvron et al. 2023,
# section 2.2).
model:
  num_layers: 16
  hidden_size: 2048
  ffn_hidden_size: 8192
  num_attention_heads: 32
  num_query_groups: 8
  seq_length: 8192
  vocab_size: 128256
  normalization: RMSNorm
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  position_embedding_type: rope
  rotary_base: 500000
  rope_scaling: true
  rope_scaling_factor: 32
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

# 105B tokens.
train:
  train_iters: 25000
  global_batch_size: 512
  micro_batch_size: 1
  eval_interval: 1000
  eval_iters: 8

optimizer:
  lr: 3.0e-4
  min_lr: 3.0e-5
  adam_beta2: 0.95
  adam_eps: 1.0e-5
  weight_decay: 0.1
  clip_grad: 1.0

scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 2000

logger:
  log_interval: 10
  log_throughput: true
