test_sources += files(
  'contention_test.cc', 'cpu_test.cc', 'heap_test.cc', 'probe_test.cc', 'threads_test.cc',
  'trace_test.cc',
)
