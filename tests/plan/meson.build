suites += {'plan': [files('lists.c', 'mesh.c', 'sizes.c'), [plan_dep, settings_dep]]}
