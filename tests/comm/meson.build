# Ranks may be processes, may end theirs, and run under TSan, so they get a plain executable.
comm_ranks = executable('comm-ranks', 'moves.c', 'ranks.c', 'sums.c',
  dependencies: [comm_dep, device_dep])

suites += {'comm': [
  files('collectives.c', 'failures.c', 'launch.c'),
  declare_dependency(compile_args: '-DCOMM_RANKS="@0@"'.format(comm_ranks.full_path()),
    dependencies: launch_dep.partial_dependency(compile_args: true),
    sources: custom_target(output: 'comm-ranks.stamp', input: comm_ranks,
      command: ['touch', '@OUTPUT@'])),
]}
