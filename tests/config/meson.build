rule_cases = files('rule_cases.c')
suites += {'config': [
  files('bad_input.c', 'changes.c', 'checkpoints.c', 'cluster.c', 'copies.c', 'families.c', 'imported.c', 'layers.c',
    'loading.c', 'mesh.c', 'optimizer.c', 'pipeline.c', 'precision.c', 'printing.c', 'reading.c',
    'record.c', 'resolving.c', 'rules.c', 'saved_files.c', 'schema.c', 'sources.c',
    'peft.c', 'examples.c', 'spellings.c') + rule_cases,
  [config_dep, forecast_dep],
]}
