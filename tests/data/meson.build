suites += {'data': [
  files('blends.c', 'end_tokens.c', 'examples.c', 'fixture.c', 'histories.c', 'leftovers.c', 'order.c', 'pairs.c',
    'text.c', 'token_files.c', 'tokenizers.c'),
  [data_dep],
]}
