# As users build: with tail calls.
executable('waiter', 'waiter.cc', cpp_args: ['-O2', '-g', '-fno-ipa-icf'],
           include_directories: '../targets', dependencies: threads_dep)

test_sources += files('ledger_test.cc', 'slow_servers_test.cc', 'wall_test.cc')
