test_sources += files('library_host.cc', 'library_calls_test.cc', 'library_linking_test.cc',
                      'library_survival_test.cc')

executable('library-host', 'host.cc', 'known_work.c', dependencies: profpack_dep,
           override_options: ['optimization=0'])
executable('cancel-bench', 'cancel_bench.c', 'known_work.c', dependencies: profpack_dep)
executable('library-loader', 'loader.c', include_directories: '../../agent/library/include')

# The tests build these against the installed library. They are here for the linter.
foreach source : ['every_call.c', 'every_call.cc']
  executable(source.underscorify(), source, 'known_work.c', dependencies: profpack_dep,
             build_by_default: false)
endforeach
