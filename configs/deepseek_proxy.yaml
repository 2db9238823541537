# A 1M-parameter DeepSeek-V3 that learns the licence's text. On eight ranks it has EP=2, HFSDP, two
# microbatches and clipping. scripts/deepseek-proxy compares it with the same run without FSDP.
model:
  num_layers: 4
  hidden_size: 128
  ffn_hidden_size: 320
  num_attention_heads: 4
  seq_length: 128
  vocab_size: 256
  normalization: RMSNorm
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  share_embeddings_and_output_weights: false
  hidden_dropout: 0.0
  attention_dropout: 0.0

  multi_latent_attention: true
  position_embedding_type: rope
  qk_layernorm: true
  q_lora_rank: 64
  kv_lora_rank: 32
  qk_head_dim: 32
  qk_pos_emb_head_dim: 16
  v_head_dim: 32

  num_moe_experts: 16
  moe_layer_freq: [0, 1, 1, 1]
  moe_ffn_hidden_size: 32
  moe_shared_expert_intermediate_size: 32
  moe_router_topk: 4
  moe_router_num_groups: 4
  moe_router_group_topk: 2
  moe_router_score_function: sigmoid
  moe_router_topk_scaling_factor: 2.5
  moe_router_enable_expert_bias: true
  moe_router_load_balancing_type: seq_aux_loss
  moe_aux_loss_coeff: 1.0e-4
  expert_model_parallel_size: 2

mixed_precision: bf16_mixed

ddp:
  use_megatron_fsdp: true
  megatron_fsdp_version: 2
  num_distributed_optimizer_instances: 2
  outer_dp_sharding_strategy: optim

dataset:
  data_path: COPYING

train:
  train_iters: 20
  global_batch_size: 16
  micro_batch_size: 1

optimizer:
  lr: 3.0e-4
  min_lr: 3.0e-5
  adam_beta2: 0.95
  weight_decay: 0.1
  clip_grad: 1.0

scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 2

logger:
  log_interval: 5
