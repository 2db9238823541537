data_dep = declare_dependency(
  link_with: static_library('data',
    'dataset.c', 'mock.c', 'shuffle.c', 'source.c', 'text_check.c', 'text_files.c', 'token_files.c',
    dependencies: base_dep),
  dependencies: base_dep,
)
