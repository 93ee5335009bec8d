test_sources += files('dying_target_test.cc', 'forged_files_test.cc', 'forged_region_test.cc',
                      'killed_agent_test.cc', 'ways.cc')

foreach name : ['steady', 'unruly']
  executable(name, name + '.cc', cpp_args: usual_args, include_directories: '../targets',
             dependencies: threads_dep)
endforeach
shared_module('spinner', 'spinner.cc', name_prefix: '', cpp_args: usual_args)
