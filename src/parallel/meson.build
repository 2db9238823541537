parallel_needs = [comm_dep, layout_dep]
parallel_dep = declare_dependency(
  link_with: static_library('parallel',
    'determinism.c', 'groups.c', 'tuning.c',
    dependencies: parallel_needs),
  dependencies: parallel_needs,
)
