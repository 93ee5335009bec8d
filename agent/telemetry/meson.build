agent_sources += files('metrics.cc', 'statsd.cc')
