# The text part of Gemma 3 4B, for 8 GPUs. Its report gives no rates, so the optimizer and schedule
# are those of qwen3_30b_a3b.yaml. The published model was given its linear RoPE scaling of 8 only
# after pre-training, so this has none.
model:
  num_layers: 34
  hidden_size: 2560
  ffn_hidden_size: 10240
  num_attention_heads: 8
  num_query_groups: 4
  kv_channels: 256
  qk_layernorm: true
  seq_length: 4096
  vocab_size: 262208
  share_embeddings_and_output_weights: true
  scale_embeddings: true
  normalization: RMSNorm
  layernorm_epsilon: 1.0e-6
  layernorm_zero_centered_gamma: true
  post_sublayer_norm: true
  activation_func: fast_gelu
  gated_linear_unit: true
  add_bias_linear: false
  hidden_dropout: 0.0
  attention_dropout: 0.0

  # Five layers with the window precede each without it.
  window_size: [1023, 0]
  window_attn_skip_freq: 6
  position_embedding_type: rope
  rotary_base: 1000000
  window_rotary_base: 10000

mixed_precision: bf16_mixed

ddp:
  use_distributed_optimizer: true
  overlap_grad_reduce: true
  overlap_param_gather: true

# Add data_path; or mock, for made-up tokens.
dataset:
  split: "9999,1,0"

# 4T tokens.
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
