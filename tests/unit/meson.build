test_sources += files(
  'feed_test.cc', 'layers_test.cc', 'parsing_test.cc', 'sharing_test.cc', 'unwind_test.cc',
  'view_test.cc',
)
