checkpoint_needs = [config_dep, layout_dep, model_dep, xxhash]
checkpoint_dep = declare_dependency(
  link_with: static_library('checkpoint',
    'assets.c', 'folder.c', 'manifest.c', 'reader.c', 'writer.c',
    'hf_config.c', 'hf_export.c', 'hf_extras.c', 'hf_folder.c', 'hf_form.c', 'hf_members.c',
    'hf_names.c', 'hf_tensors.c', 'hf_weights.c',
    dependencies: checkpoint_needs),
  dependencies: checkpoint_needs,
)
