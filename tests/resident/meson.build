foreach suffix, args : {'': ['-g'], '-static': ['-g0']}
  executable('toucher' + suffix, 'toucher.cc', cpp_args: ['-O2', '-fno-ipa-icf'] + args,
             link_args: suffix == '' ? [] : ['-static'], include_directories: '../targets',
             dependencies: threads_dep)
endforeach

custom_target(
  input: 'own_allocator.rs',
  output: 'own_allocator',
  command: [find_program('rustc'), '--edition=2021', '-O', '-g', '-D', 'warnings', '@INPUT@',
            '-o', '@OUTPUT@'],
  build_by_default: true,
)

test_sources += files('fragmentation_test.cc', 'resident_test.cc')
