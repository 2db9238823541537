# Qwen3-30B-A3B, for 16 GPUs. Its report gives no rates, so the optimizer and schedule are those
# of Megatron-Bridge's recipe for it. The balancing coefficient is the published config.json's.
model:
  num_layers: 48
  hidden_size: 2048
  ffn_hidden_size: 6144
  num_attention_heads: 32
  num_query_groups: 4
  kv_channels: 128
  qk_layernorm: true
  seq_length: 4096
  vocab_size: 151936
  share_embeddings_and_output_weights: false
  layernorm_epsilon: 1.0e-6
  normalization: RMSNorm
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  position_embedding_type: rope
  rotary_base: 1000000
  hidden_dropout: 0.0
  attention_dropout: 0.0

  num_moe_experts: 128
  moe_ffn_hidden_size: 768
  moe_router_topk: 8
  moe_router_load_balancing_type: aux_loss
  moe_aux_loss_coeff: 1.0e-3
  moe_token_dispatcher_type: alltoall

  expert_model_parallel_size: 8
  pipeline_model_parallel_size: 2

mixed_precision: bf16_mixed

ddp:
  use_distributed_optimizer: true
  overlap_grad_reduce: true
  overlap_param_gather: true

# Add data_path; or mock, for made-up tokens.
dataset:
  split: "9999,1,0"

# 1T tokens.
train:
  train_iters: 250000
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
