suites += {'data': [files('fixture.c', 'order.c', 'text.c', 'token_files.c'), [data_dep]]}
