suites += {'plan': [files('forecasts.c', 'lists.c', 'mesh.c', 'pipelines.c', 'sizes.c'), [forecast_dep, settings_dep]]}
