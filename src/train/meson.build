train_needs = [report_dep]
train_dep = declare_dependency(
  link_with: static_library('train',
    'batches.c', 'health.c', 'loop.c', 'preference.c', 'queue.c', 'replicas.c',
    'source_losses.c', 'stop.c', 'trainer.c',
    dependencies: train_needs),
  dependencies: train_needs,
)
