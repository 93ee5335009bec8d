test_sources += files('bundles_test.cc', 'limits_test.cc', 'loose_profiles_test.cc', 'servers.cc',
                      'other_tools_test.cc', 'url_test.cc')

custom_target(
  'pprof-server',
  input: 'pprof_server.go',
  output: 'pprof-server',
  env: {'GOCACHE': meson.current_build_dir() / 'go-cache', 'GO111MODULE': 'off'},
  command: [find_program('go'), 'build', '-o', '@OUTPUT@', '@INPUT@'],
  build_by_default: true,
)

executable('gperftools-server', 'gperftools_server.cc', include_directories: '../targets',
           cpp_args: usual_args, export_dynamic: true,
           dependencies: cpp.find_library('tcmalloc_and_profiler'))
