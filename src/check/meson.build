check_dep = declare_dependency(
  link_with: static_library('check',
    'collectives.c', 'difference.c', 'echo.c', 'lockstep.c', 'models.c', 'moves.c', 'outputs.c', 'trial.c',
    dependencies: train_dep),
  dependencies: train_dep,
)
