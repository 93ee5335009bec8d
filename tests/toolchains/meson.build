executable('no_tables', 'no_tables.cc', cpp_args: usual_args, include_directories: '../targets',
           dependencies: threads_dep)

test_sources += files('builds_test.cc', 'fallback_test.cc', 'runtimes_test.cc')
