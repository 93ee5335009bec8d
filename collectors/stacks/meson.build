collector_sources += files('code_cache.cc', 'code_stepper.cc', 'stack_walker.cc',
                           'table_stepper.cc', 'tail_calls.cc')
