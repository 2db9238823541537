suites += {'device': [
  files('cases.c', 'extremes.c', 'graphs.c', 'masks.c', 'ops.c', 'reference.c', 'reference_attention.c',
    'streams.c', 'trial.c'),
  [device_dep],
]}
