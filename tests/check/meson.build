wrong_gpu = shared_module('wrong-gpu', 'wrong_gpu.c', dependencies: device_dep)

suites += {'check': [files('checks.c', 'doctor.c'), [check_dep, settings_dep]]}
