test_sources += files('completion_test.cc', 'installed_test.cc')
