subdir('targets')
subdir('bench')

# Each of these adds its suites to test_sources, and builds the programs that they profile.
test_sources = []
foreach area : ['analysis', 'faults', 'findings', 'fleet', 'fuzz', 'gperftools', 'harmless',
                'library', 'packaging', 'programs', 'properties', 'reading', 'report', 'schedule',
                'truthful']
  subdir(area)
endforeach
if host_machine.cpu_family() == 'x86_64'
  subdir('inject')
endif

cpp.has_header('doctest/doctest.h', required: true)

stage_lib = static_library(
  'stage', 'support/stage.cc',
  cpp_args: '-DPROFPACK_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  dependencies: process_dep,
)

executable(
  'profpack-tests',
  'support/agent.cc', 'support/child.cc', 'support/main.cc', 'support/opened_bundle.cc',
  'support/testing.cc',
  'access_test.cc', 'agent_test.cc', 'capture_test.cc', 'contention_test.cc', 'cpu_test.cc',
  'doctor_test.cc', 'heap_test.cc', 'names_test.cc', 'parsing_test.cc', 'pipeline_test.cc',
  'probe_test.cc', 'routes_test.cc', 'run_test.cc', 'servers_test.cc', 'threads_test.cc',
  'trace_test.cc', 'unprepared_test.cc', 'unwind_test.cc',
  'many_processes_test.cc', 'strangers_test.cc',
  test_sources,
  include_directories: 'support',
  link_with: stage_lib,
  # They mostly wait for other processes, so a quick build matters more than quick code.
  override_options: ['optimization=0'],
  cpp_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  cpp_pch: library_headers,
  dependencies: [analysis_dep, capture_dep, report_dep, remote_dep, schedule_dep,
                 dependency('libarchive'), dependency('nettle'), dependency('libdw'), zlib_dep,
                 seccomp_dep],
)
