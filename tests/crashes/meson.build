test_sources += files('core_search_test.cc', 'core_test.cc', 'gdb_stacks.cc')

# Built as users build, with tail calls.
executable('faults', 'faults.cc', cpp_args: ['-O2', '-g'], dependencies: threads_dep)
executable('faults-c', 'faults.c', c_args: ['-O2', '-g'])
custom_target(
  'faults-rust',
  input: 'faults.rs',
  output: 'faults-rust',
  command: [find_program('rustc'), '--edition=2021', '-O', '-g', '-C', 'panic=abort', '-D',
            'warnings', '@INPUT@', '-o', '@OUTPUT@'],
  build_by_default: true,
)

test_sources += files('handler_test.cc', 'workers_test.cc')
executable('dying', 'dying.cc', cpp_args: usual_args, include_directories: '../targets',
           dependencies: threads_dep)
