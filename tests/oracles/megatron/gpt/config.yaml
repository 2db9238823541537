dataset:
  mock: true
  shuffle: false
  split: 100,0,0
model:
  attention_dropout: 0.0
  ffn_hidden_size: 12
  hidden_dropout: 0.0
  hidden_size: 8
  num_attention_heads: 4
  num_layers: 2
  num_query_groups: 2
  position_embedding_type: learned_absolute
  seq_length: 8
  share_embeddings_and_output_weights: true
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
