# smoke_fsdp.yaml with Mamba-2 layers and an MLP around one layer of attention, for 2 or 4 ranks.
model:
  hybrid_layer_pattern: "M*M-"
  mamba_head_dim: 32
  mamba_num_groups: 2
  mamba_state_dim: 16
  hidden_size: 128
  ffn_hidden_size: 512
  num_attention_heads: 8
  seq_length: 128
  share_embeddings_and_output_weights: false
  normalization: RMSNorm
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  position_embedding_type: rope
  rotary_base: 500000
  init_method_std: 0.01
  hidden_dropout: 0.0
  attention_dropout: 0.0
  cuda_graph_impl: full_iteration
  use_te_rng_tracker: true

mixed_precision: bf16_mixed

ddp:
  use_megatron_fsdp: true
  megatron_fsdp_version: 2
  megatron_fsdp_main_grads_dtype: fp32

tokenizer:
  tokenizer_type: NullTokenizer
  vocab_size: 10000

dataset:
  mock: true

train:
  train_iters: 10
  global_batch_size: 8
  micro_batch_size: 1

optimizer:
  lr: 3.0e-3
  min_lr: 1.0e-6
  adam_beta2: 0.95
  adam_eps: 1.0e-5
  weight_decay: 0.033
  use_precision_aware_optimizer: true
  optimizer_cuda_graph: true

scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 2

# Megatron cannot look at the loss from inside a graph.
rerun_state_machine:
  check_for_nan_in_loss: false

logger:
  log_interval: 1
