subdir('targets')
subdir('bench')

# Each of these adds its suites to test_sources, and builds the programs that they profile.
test_sources = []
foreach area : ['analysis', 'capture', 'faults', 'findings', 'fleet', 'fuzz', 'gperftools',
                'harmless', 'history', 'library', 'packaging', 'profiles', 'programs', 'properties',
                'reading', 'report', 'resident', 'schedule', 'server', 'truthful', 'unit', 'wall']
  subdir(area)
endforeach
subdir('crashes')
subdir('ticket')
if host_machine.cpu_family() == 'x86_64'
  subdir('blame')
  subdir('inject')
  subdir('libcs')
  subdir('toolchains')
endif

cpp.has_header('doctest/doctest.h', required: true)

stage_lib = static_library(
  'stage', 'support/stage.cc',
  cpp_args: '-DPROFPACK_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  dependencies: collectors_dep,
)

executable(
  'profpack-tests',
  'support/agent.cc', 'support/child.cc', 'support/main.cc', 'support/opened_bundle.cc',
  'support/testing.cc',
  test_sources,
  include_directories: 'support',
  link_with: stage_lib,
  # They mostly wait for other processes, so a quick build matters more than quick code.
  override_options: ['optimization=0'],
  cpp_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  cpp_pch: 'precompiled/test_libraries.h',
  dependencies: [agent_dep, dependency('libarchive'), dependency('nettle'), dependency('libdw'),
                 zlib_dep, seccomp_dep],
)
