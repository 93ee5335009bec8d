test_sources += files(
  'cheap_sampling_test.cc', 'contention_test.cc', 'cpu_test.cc', 'heap_test.cc', 'probe_test.cc',
  'threads_test.cc', 'trace_test.cc',
)

executable('slices', 'slices.cc', include_directories: '../targets', cpp_args: usual_args,
           dependencies: threads_dep)
