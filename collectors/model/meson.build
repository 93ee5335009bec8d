collector_sources += files('raw_profile.cc', 'stack.cc')
