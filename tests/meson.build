subdir('targets')
subdir('bench')

cpp.has_header('doctest/doctest.h', required: true)

executable(
  'profpack-tests',
  'support/agent.cc', 'support/child.cc', 'support/main.cc', 'support/opened_bundle.cc',
  'support/stage.cc', 'support/testing.cc',
  'access_test.cc', 'agent_test.cc', 'capture_test.cc', 'contention_test.cc', 'cpu_test.cc',
  'doctor_test.cc', 'heap_test.cc', 'names_test.cc', 'parsing_test.cc', 'pipeline_test.cc',
  'probe_test.cc', 'routes_test.cc', 'run_test.cc', 'servers_test.cc', 'threads_test.cc',
  'trace_test.cc', 'unprepared_test.cc', 'unwind_test.cc',
  include_directories: 'support',
  # They mostly wait for other processes, so a quick build matters more than quick code.
  override_options: ['optimization=0'],
  cpp_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  dependencies: [bundle_dep,  dependency('libarchive'), dependency('nettle')],
)
