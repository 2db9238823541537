# gpt-oss-20b, for 16 GPUs. Its model card gives no rates, so the optimizer, the schedule and the
# balancing loss are those of qwen3_30b_a3b.yaml.
model:
  num_layers: 24
  hidden_size: 2880
  num_attention_heads: 64
  num_query_groups: 8
  kv_channels: 64
  softmax_type: learnable
  seq_length: 4096
  vocab_size: 201088
  share_embeddings_and_output_weights: false
  normalization: RMSNorm
  activation_func: quick_gelu
  activation_func_clamp_value: 7
  glu_linear_offset: 1
  gated_linear_unit: true
  add_bias_linear: true
  hidden_dropout: 0.0
  attention_dropout: 0.0

  window_size: [127, 0]
  window_attn_skip_freq: 2
  position_embedding_type: yarn
  rotary_base: 150000
  yarn_rotary_scaling_factor: 32
  yarn_correction_range_round_to_int: false

  num_moe_experts: 32
  moe_ffn_hidden_size: 2880
  moe_router_topk: 4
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
