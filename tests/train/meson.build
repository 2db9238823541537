suites += {'train': [
  files('experts.c', 'graphs.c', 'harness.c', 'layouts.c', 'losses.c', 'model.c', 'oracles.c', 'random_layouts.c',
    'schedule.c', 'splits.c'),
  [train_dep, settings_dep],
]}
