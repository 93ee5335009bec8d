test_sources += files(
  'capture_test.cc', 'doctor_test.cc', 'many_processes_test.cc', 'pipeline_test.cc', 'run_test.cc',
  'servers_test.cc', 'unprepared_test.cc',
)
