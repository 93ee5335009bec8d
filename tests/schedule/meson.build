test_sources += files('configuration_test.cc', 'death_test.cc', 'failed_capture_test.cc',
                      'folder_test.cc', 'schedule_test.cc', 'statsd_test.cc', 'unattended.cc')

executable('grower', 'grower.cc', cpp_args: usual_args, include_directories: '../targets',
           dependencies: threads_dep)
