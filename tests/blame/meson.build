# Built as users build: with tail calls.
plain = {'override_options': ['optimization=2'], 'dependencies': threads_dep}

executable('blame-demo', '../../packaging/demo.cc', kwargs: plain)

test_sources += files('postgresql_test.cc', 'programs_test.cc', 'sites_test.cc')
