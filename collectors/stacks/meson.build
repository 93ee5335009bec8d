collector_sources += files('stack_walker.cc')
