# Llama 3 70B, for 64 GPUs. The peak rate is from Grattafiori et al. 2024, table 3, and the rest of
# the optimizer and schedule from Llama 2 (Touvron et al. 2023, section 2.2).
model:
  num_layers: 80
  hidden_size: 8192
  ffn_hidden_size: 28672
  num_attention_heads: 64
  num_query_groups: 8
  seq_length: 8192
  vocab_size: 128256
  share_embeddings_and_output_weights: false
  normalization: RMSNorm
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  position_embedding_type: rope
  rotary_base: 500000
  init_method_std: 0.008
  hidden_dropout: 0.0
  attention_dropout: 0.0

  tensor_model_parallel_size: 8
  sequence_parallel: true
  pipeline_model_parallel_size: 4
  virtual_pipeline_model_parallel_size: 5

mixed_precision: bf16_mixed

ddp:
  use_distributed_optimizer: true
  overlap_grad_reduce: true
  overlap_param_gather: true

# Add data_path; or mock, for made-up tokens.
dataset:
  split: "9999,1,0"

# 2T tokens.
train:
  train_iters: 500000
  global_batch_size: 512
  micro_batch_size: 1
  eval_interval: 1000
  eval_iters: 8

optimizer:
  lr: 1.5e-4
  min_lr: 1.5e-5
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
