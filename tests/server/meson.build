test_sources += files('access_test.cc', 'agent_test.cc', 'routes_test.cc', 'strangers_test.cc')
