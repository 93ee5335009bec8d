agent_sources += files(
  'connection.cc', 'host_server.cc', 'service.cc', 'sidecar.cc',
)
