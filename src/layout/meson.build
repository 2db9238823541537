layout_needs = [base_dep]
layout_dep = declare_dependency(
  link_with: static_library('layout',
    'mesh.c', 'placement.c', 'tensor.c',
    dependencies: layout_needs),
  dependencies: layout_needs,
)
