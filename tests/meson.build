subdir('fuzz')

criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  subdir_done()
endif

# For code that takes longer to compile than to run.
quick_to_compile = 'optimization=1'

subdir('support')

# Each folder adds {name: [sources, dependencies]}, and becomes one executable.
suites = {}
foreach folder : ['base', 'device', 'comm', 'config', 'data', 'checkpoint', 'plan', 'train', 'check',
                  'cli', 'install', 'cuda']
  subdir(folder)
endforeach

# Meson would have malloc fill every block, which costs minutes; tests poison their own operands.
foreach name, suite : suites
  program = executable('test-' + name, suite[0], dependencies: [support_dep, suite[1]],
    override_options: quick_to_compile)
  test(name, program, env: {'MALLOC_PERTURB_': '0'}, depends: ptrain, timeout: 1800,
    suite: name in ['clusters', 'cuda-runs'] ? 'gpu-jobs' : [])
endforeach

test('tokenize', files('tokenize/run'), args: [tokenize, ptrain], timeout: 600)
test('tokenize-examples', files('tokenize/examples'), args: [tokenize], timeout: 600)
