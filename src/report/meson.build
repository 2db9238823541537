report_needs = [checkpoint_dep]
report_dep = declare_dependency(
  link_with: static_library('report',
    'event_file.c', 'log.c', 'metrics.c', 'metrics_file.c', 'profile.c', 'progress_line.c',
    'auxiliary_losses.c', 'memory.c', 'outlook.c', 'tensorboard.c', 'timeline.c',
    dependencies: report_needs),
  dependencies: report_needs,
)
