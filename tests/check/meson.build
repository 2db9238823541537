# The stamp has the plug-in built with the tests, which only load it.
wrong_gpu = custom_target(output: 'wrong-gpu.stamp', command: ['touch', '@OUTPUT@'],
  input: shared_module('wrong-gpu', 'wrong_gpu.c', dependencies: device_dep))

wrapped = []
foreach call : ['pt_feed_read', 'pt_packed_feed_write',
                'pt_restore_amaxes', 'pt_restore_moments', 'pt_state_update',
                'pt_step_add_squares', 'pt_step_sum_copies', 'pt_verifier_run']
  wrapped += '-Wl,--wrap=' + call
endforeach
planted = custom_target(output: 'planted.stamp', command: ['touch', '@OUTPUT@'],
  input: executable('ptrain-planted', 'planted.c', link_args: wrapped, dependencies: check_dep,
    objects: ptrain.extract_all_objects(recursive: false)))

suites += {'check': [
  [files('checks.c', 'doctor.c', 'exact.c', 'miniature.c', 'roundings.c', 'verify.c'),
    planted, wrong_gpu],
  [check_dep, settings_dep],
]}
