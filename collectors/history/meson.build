collector_sources += files('delay_counters.cc', 'history.cc', 'history_writer.cc',
                           'recent_profile.cc')
