checkpoint_dep = declare_dependency(
  link_with: static_library('checkpoint',
    'hf_folder.c', 'hf_names.c', 'hf_weights.c',
    dependencies: base_dep),
  dependencies: base_dep,
)
