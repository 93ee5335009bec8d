test_sources += files('parsing_test.cc', 'unwind_test.cc', 'view_test.cc')
