suites += {'cli': [files('commands.c', 'failures.c', 'outputs.c', 'ptrain.c') + rule_cases, []]}
