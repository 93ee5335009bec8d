agent_sources += files('profile_encoder.cc', 'thread_text.cc', 'trace_encoder.cc')
