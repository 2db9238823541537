suites += {'check': [files('checks.c'), [check_dep, settings_dep]]}
