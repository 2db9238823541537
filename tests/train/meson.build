suites += {'train': [
  files('graphs.c', 'harness.c', 'layouts.c', 'model.c', 'oracles.c', 'schedule.c'),
  [train_dep, settings_dep],
]}
