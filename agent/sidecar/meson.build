agent_sources += files(
  'connection.cc', 'host_server.cc', 'naming_ahead.cc', 'recording.cc', 'service.cc', 'sidecar.cc',
)
