model_needs = [device_dep, parallel_dep]
model_dep = declare_dependency(
  link_with: static_library('model',
    'attention.c', 'context.c', 'embedding.c', 'frame.c', 'head.c', 'layers.c', 'mlp.c', 'model.c',
    'residual.c', 'rope.c',
    dependencies: model_needs),
  dependencies: model_needs,
)
