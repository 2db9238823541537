cli_sources = files('args.c', 'devices.c', 'doctor.c', 'host.c', 'main.c', 'plan.c', 'run.c', 'summary.c', 'validate.c')
