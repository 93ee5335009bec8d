executable('demanding', 'demanding.cc', cpp_args: usual_args, include_directories: '../targets',
           dependencies: threads_dep)

foreach sanitizer : ['leak', 'undefined']
  executable('busy-' + sanitizer, '../targets/busy.cc', override_options: ['optimization=0'],
             link_args: '-fsanitize=' + sanitizer, dependencies: threads_dep)
endforeach

custom_target(
  'workload-go',
  input: 'workloads/workload.go',
  output: 'workload-go',
  env: {'GOCACHE': meson.current_build_dir() / '../reading/go-cache', 'GO111MODULE': 'off'},
  command: [find_program('go'), 'build', '-o', '@OUTPUT@', '@INPUT@'],
  build_by_default: true,
)

custom_target(
  'workload-rust',
  input: 'workloads/workload.rs',
  output: 'workload-rust',
  command: [find_program('rustc'), '--edition=2021', '-O', '-D', 'warnings', '@INPUT@',
            '-o', '@OUTPUT@'],
  build_by_default: true,
)

test_sources += files('same_results_test.cc', 'special_commands_test.cc')
