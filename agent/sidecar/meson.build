sidecar_protocol_dep = declare_dependency(
  include_directories: ['protocol', '../library/include'],
)

sidecar_lib = static_library(
  'sidecar',
  'connection.cc', 'host_server.cc', 'naming_ahead.cc', 'recording.cc', 'service.cc',
  'sidecar.cc',
  dependencies: [server_dep, sidecar_protocol_dep],
)
sidecar_dep = declare_dependency(link_with: sidecar_lib, include_directories: '.')
