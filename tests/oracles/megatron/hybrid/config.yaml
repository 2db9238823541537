dataset:
  mock: true
  shuffle: false
  split: 100,0,0
model:
  activation_func: silu
  add_bias_linear: false
  attention_dropout: 0.0
  attention_output_gate: true
  experimental_attention_variant: gated_delta_net
  ffn_hidden_size: 12
  gated_linear_unit: true
  hidden_dropout: 0.0
  hidden_size: 8
  linear_attention_freq:
  - 1
  - 0
  linear_conv_kernel_dim: 4
  linear_key_head_dim: 3
  linear_num_key_heads: 2
  linear_num_value_heads: 4
  linear_value_head_dim: 2
  normalization: RMSNorm
  num_attention_heads: 4
  num_layers: 2
  num_query_groups: 2
  position_embedding_type: rope
  seq_length: 8
  share_embeddings_and_output_weights: false
  vocab_size: 256
optimizer:
  adam_eps: 0.0001
  clip_grad: 0.0
  lr: 0.02
  weight_decay: 0.0
scheduler:
  lr_decay_style: constant
train:
  global_batch_size: 4
  micro_batch_size: 1
  train_iters: 2
