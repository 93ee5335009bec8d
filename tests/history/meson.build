# As users build: with tail calls, with and without -g.
foreach suffix, args : {'': ['-g'], '-g0': ['-g0']}
  executable('episodes' + suffix, 'episodes.cc', cpp_args: ['-O2', '-fno-ipa-icf'] + args,
             include_directories: '../targets', dependencies: threads_dep)
endforeach

test_sources += files('limits_test.cc', 'recorder_test.cc', 'timeline_test.cc')
