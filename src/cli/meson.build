cli_sources = files('args.c', 'host.c', 'main.c', 'plan.c', 'run.c', 'summary.c', 'validate.c')
