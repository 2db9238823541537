# Nemotron-H 8B, for 8 GPUs: 24 Mamba-2 layers, 24 MLPs and 4 layers of attention without positions.
# The optimizer and schedule are those of qwen3_30b_a3b.yaml.
model:
  hybrid_layer_pattern: "M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-"
  is_hybrid_model: true
  hidden_size: 4096
  ffn_hidden_size: 21504
  seq_length: 8192
  vocab_size: 131072
  share_embeddings_and_output_weights: false
  normalization: RMSNorm
  activation_func: squared_relu
  add_bias_linear: false
  hidden_dropout: 0.0
  attention_dropout: 0.0

  mamba_num_heads: 128
  mamba_head_dim: 64
  mamba_num_groups: 8
  mamba_state_dim: 128

  num_attention_heads: 32
  num_query_groups: 8
  position_embedding_type: none

  tensor_model_parallel_size: 2
  sequence_parallel: true

mixed_precision: bf16_mixed

ddp:
  use_distributed_optimizer: true
  overlap_grad_reduce: true
  overlap_param_gather: true

# Add data_path; or mock, for made-up tokens.
dataset:
  split: "9999,1,0"

train:
  train_iters: 1000000
  global_batch_size: 768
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
