foreach name : ['flood', 'load_faults', 'lock_faults']
  executable(name, name + '.cc', cpp_args: usual_args, include_directories: '../targets',
             dependencies: threads_dep)
endforeach

executable('hangs', 'hangs.cc', cpp_args: ['-O2', '-g'], include_directories: '../targets',
           dependencies: [threads_dep, dependency('absl_synchronization'),
                          dependency('openmp', required: false)])

foreach suffix, args : {'': ['-O', '-g'], '-debug': []}
  custom_target(
    input: 'hangs.rs',
    output: 'hangs-rust' + suffix,
    command: [find_program('rustc'), '--edition=2021', args, '-D', 'warnings', '@INPUT@',
              '-o', '@OUTPUT@'],
    build_by_default: true,
  )
endforeach

custom_target(
  input: 'hangs.go',
  output: 'hangs-go',
  env: {'GOCACHE': meson.current_build_dir() / '../targets/go-cache', 'CGO_ENABLED': '0',
        'GO111MODULE': 'off'},
  command: [find_program('go'), 'build', '-o', '@OUTPUT@', '@INPUT@'],
  build_by_default: true,
)

test_sources += files('hangs_test.cc')
test_sources += files('cgroup_test.cc', 'healthy_test.cc', 'load_test.cc', 'locks_test.cc',
                      'memory_test.cc', 'privacy_test.cc')
test_sources += files('everyday_programs_test.cc')

executable('heap_faults', 'heap_faults.cc', cpp_args: usual_args, include_directories: '../targets')
shared_module('heap_plugin', 'heap_plugin.c', name_prefix: '', c_args: ['-O2', '-g'])
executable('built_in_allocator', 'built_in_allocator.c',
           link_args: ['-s', '-Wl,--exclude-libs,ALL', '-l:libjemalloc_pic.a', '-lstdc++', '-lm'],
           dependencies: threads_dep)
test_sources += files('heap_check_test.cc', 'tree_memory_test.cc')
