agent_sources += files(
  'capture_contents.cc', 'observer.cc', 'pipeline.cc', 'rates.cc', 'request.cc',
)
