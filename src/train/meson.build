train_needs = [checkpoint_dep, config_dep, data_dep, optim_dep, parallel_dep, plan_dep, xxhash]
train_dep = declare_dependency(
  link_with: static_library('train',
    'actions.c', 'batches.c', 'compatible.c', 'event_file.c', 'executor.c', 'feed.c', 'health.c',
    'identity.c', 'metrics_file.c', 'start.c',
    'initialise.c', 'inputs.c', 'log.c', 'loop.c', 'metrics.c', 'muon_round.c', 'pace.c',
    'profile.c', 'progress_line.c', 'replicas.c', 'restore.c', 'resume.c', 'router_losses.c',
    'saver.c', 'snapshot.c', 'state.c', 'step.c', 'stop.c', 'tensorboard.c', 'timeline.c',
    'trainer.c',
    dependencies: train_needs),
  dependencies: train_needs,
)
