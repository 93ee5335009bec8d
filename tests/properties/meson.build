test_sources += files('algebra_test.cc', 'random_profile.cc', 'round_trip_test.cc',
                      'sampling_test.cc', 'unwinder_test.cc')

executable('shuffled', 'shuffled.cc', cpp_args: usual_args, include_directories: '../targets')
