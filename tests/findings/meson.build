foreach name : ['flood', 'load_faults', 'lock_faults']
  executable(name, name + '.cc', cpp_args: usual_args, include_directories: '../targets',
             dependencies: threads_dep)
endforeach

test_sources += files('cgroup_test.cc', 'healthy_test.cc', 'load_test.cc', 'locks_test.cc',
                      'memory_test.cc', 'privacy_test.cc')
test_sources += files('everyday_programs_test.cc')

executable('heap_faults', 'heap_faults.cc', cpp_args: usual_args, include_directories: '../targets')
shared_module('heap_plugin', 'heap_plugin.c', name_prefix: '', c_args: ['-O2', '-g'])
executable('built_in_allocator', 'built_in_allocator.c',
           link_args: ['-s', '-Wl,--exclude-libs,ALL', '-l:libjemalloc_pic.a', '-lstdc++', '-lm'],
           dependencies: threads_dep)
test_sources += files('heap_check_test.cc', 'tree_memory_test.cc')
