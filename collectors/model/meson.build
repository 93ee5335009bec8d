collector_sources += files('kept_stacks.cc', 'raw_profile.cc', 'stack.cc')
