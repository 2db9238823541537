dataset:
  mock: true
  shuffle: false
  split: 100,0,0
model:
  activation_func: silu
  add_bias_linear: false
  attention_dropout: 0.0
  ffn_hidden_size: 12
  gated_linear_unit: true
  hidden_dropout: 0.0
  hidden_size: 8
  kv_channels: 6
  kv_lora_rank: 4
  moe_aux_loss_coeff: 0.0
  moe_ffn_hidden_size: 6
  moe_layer_freq:
  - 0
  - 1
  moe_router_topk: 2
  moe_shared_expert_gate: true
  moe_shared_expert_intermediate_size: 4
  multi_latent_attention: true
  normalization: RMSNorm
  num_attention_heads: 4
  num_layers: 2
  num_moe_experts: 2
  position_embedding_type: rope
  q_lora_rank: 6
  qk_head_dim: 2
  qk_layernorm: true
  qk_pos_emb_head_dim: 4
  rope_type: rope
  seq_length: 8
  share_embeddings_and_output_weights: false
  v_head_dim: 6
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
  train_iters: 4
