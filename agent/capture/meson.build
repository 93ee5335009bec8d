agent_sources += files('attachments.cc', 'core_contents.cc', 'log_tail.cc')
agent_sources += files(
  'capture_contents.cc', 'followed_target.cc', 'injected_probes.cc', 'pipeline.cc', 'rates.cc',
  'request.cc', 'round.cc', 'symbol_prefetch.cc', 'system_collector.cc',
)
