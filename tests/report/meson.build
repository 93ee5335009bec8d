test_sources += files('browser.cc', 'made_up.cc', 'page_test.cc', 'stacks_test.cc',
                      'summary_test.cc', 'views_test.cc')
