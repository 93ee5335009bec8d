foreach name : ['flood', 'load_faults', 'lock_faults']
  executable(name, name + '.cc', cpp_args: usual_args, include_directories: '../targets',
             dependencies: threads_dep)
endforeach

test_sources += files('cgroup_test.cc', 'healthy_test.cc', 'load_test.cc', 'locks_test.cc',
                      'memory_test.cc', 'privacy_test.cc')
test_sources += files('everyday_programs_test.cc')
