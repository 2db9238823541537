suites += {'plan': [files('lists.c', 'mesh.c', 'pipelines.c', 'sizes.c'), [plan_dep, settings_dep]]}
