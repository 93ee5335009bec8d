test_sources += files('fixtures.cc', 'many_test.cc', 'sidecar_test.cc', 'upload_test.cc')
