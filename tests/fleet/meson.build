test_sources += files('aws_settings_test.cc', 'fixtures.cc', 'many_test.cc', 'path_walk_test.cc',
                      'signature_test.cc', 'upload_test.cc', 'word_files_test.cc')
if host_machine.cpu_family() == 'x86_64'
  test_sources += files('pods_test.cc', 'yama_test.cc')
endif
