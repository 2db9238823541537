# The text part of Qwen3.5 9B, for 8 GPUs, without its layer of multi-token prediction. The optimizer
# and schedule are those of qwen3_30b_a3b.yaml.
model:
  num_layers: 32
  hidden_size: 4096
  ffn_hidden_size: 12288
  seq_length: 4096
  vocab_size: 248320
  share_embeddings_and_output_weights: false
  normalization: RMSNorm
  layernorm_epsilon: 1.0e-6
  layernorm_zero_centered_gamma: true
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  hidden_dropout: 0.0
  attention_dropout: 0.0

  # Three gated delta nets precede each layer with attention.
  experimental_attention_variant: gated_delta_net
  linear_attention_freq: 4
  linear_num_key_heads: 16
  linear_num_value_heads: 32
  linear_key_head_dim: 128
  linear_value_head_dim: 128

  num_attention_heads: 16
  num_query_groups: 4
  kv_channels: 256
  qk_layernorm: true
  attention_output_gate: true
  position_embedding_type: rope
  rotary_base: 10000000
  rotary_percent: 0.25

mixed_precision: bf16_mixed

ddp:
  use_megatron_fsdp: true
  megatron_fsdp_version: 2

# Add data_path; or mock, for made-up tokens.
dataset:
  split: "9999,1,0"

train:
  train_iters: 1000000
  global_batch_size: 1024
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
