# DeepSeek-V3 without its multi-token prediction layer, for 1,024 GPUs. Hyper-parameters are from
# its report (DeepSeek-AI 2024, section 4.2), with the final batch size from the start.
model:
  num_layers: 61
  hidden_size: 7168
  ffn_hidden_size: 18432
  num_attention_heads: 128
  seq_length: 4096
  vocab_size: 129280
  share_embeddings_and_output_weights: false
  layernorm_epsilon: 1.0e-6
  normalization: RMSNorm
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  position_embedding_type: rope
  init_method_std: 0.006
  hidden_dropout: 0.0
  attention_dropout: 0.0

  multi_latent_attention: true
  qk_layernorm: true
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_head_dim: 128
  qk_pos_emb_head_dim: 64
  v_head_dim: 128
  rope_type: rope # YaRN came after pre-training, to lengthen the context.

  num_moe_experts: 256
  moe_layer_freq: "[0]*3+[1]*58"
  moe_ffn_hidden_size: 2048
  moe_shared_expert_intermediate_size: 2048
  moe_router_topk: 8
  moe_router_num_groups: 8
  moe_router_group_topk: 4
  moe_router_score_function: sigmoid
  moe_router_topk_scaling_factor: 2.5
  moe_router_enable_expert_bias: true
  moe_router_load_balancing_type: seq_aux_loss
  moe_aux_loss_coeff: 1.0e-4
  moe_token_dispatcher_type: alltoall

  # To train the prediction layer too, add mtp_num_layers: 1 and mtp_loss_scaling_factor: 0.3.

  expert_model_parallel_size: 8 # So that tokens stay within a node.
  pipeline_model_parallel_size: 16
  num_layers_in_last_pipeline_stage: 1 # Make it null to give a pipeline layout instead.
  recompute_granularity: full
  recompute_method: uniform
  recompute_num_layers: 1

mixed_precision: bf16_mixed

ddp:
  use_distributed_optimizer: true
  overlap_grad_reduce: true
  overlap_param_gather: true

# Add data_path; or mock, for made-up tokens.
dataset:
  split: "9999,1,0"

# 14.3T tokens, of which the last 4.3T see the rate fall.
train:
  train_iters: 227000
  global_batch_size: 15360
  micro_batch_size: 1
  eval_interval: 1000
  eval_iters: 8

optimizer:
  lr: 2.2e-4
  min_lr: 2.2e-5
  adam_beta2: 0.95
  adam_eps: 1.0e-8
  weight_decay: 0.1
  clip_grad: 1.0

scheduler:
  lr_decay_style: WSD
  lr_warmup_iters: 2000
  lr_wsd_decay_style: cosine
  lr_wsd_decay_iters: 68000

logger:
  log_interval: 10
  log_throughput: true
