collector_sources += files('stack_walker.cc', 'tail_calls.cc')
