# LoRA on Llama 3 8B at 4,096 tokens, for one GPU of 24 GiB. Add checkpoint.pretrained_checkpoint, a
# Hugging Face folder of that model, and dataset.dataset_root. For another model, also set model=null
# and give model.seq_length and the recomputation keys again.
model:
  num_layers: 32
  hidden_size: 4096
  ffn_hidden_size: 14336
  num_attention_heads: 32
  num_query_groups: 8
  seq_length: 4096
  vocab_size: 128256
  share_embeddings_and_output_weights: false
  normalization: RMSNorm
  activation_func: silu
  gated_linear_unit: true
  add_bias_linear: false
  position_embedding_type: rope
  rotary_base: 500000
  hidden_dropout: 0.0
  attention_dropout: 0.0
  # Saved activations would take more than the weights do.
  recompute_granularity: full
  recompute_method: uniform
  recompute_num_layers: 1

mixed_precision: bf16_mixed

peft:
  dim: 16
  alpha: 32

train:
  train_iters: 1000
  global_batch_size: 32
  micro_batch_size: 1

optimizer:
  lr: 1.0e-4
  adam_beta2: 0.98
  weight_decay: 0.0

scheduler:
  lr_decay_style: cosine
  lr_warmup_iters: 50
