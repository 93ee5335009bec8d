test_sources += files('completion_test.cc', 'installed_test.cc')
if host_machine.cpu_family() == 'x86_64'
  test_sources += files('archive_test.cc')
endif
