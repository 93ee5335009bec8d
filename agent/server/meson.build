# Only http_server.cc and agent_client.cc see Asio and Beast, which are slow to compile.
server_lib = static_library(
  'server',
  'access.cc', 'agent_client.cc', 'api_routes.cc', 'call.cc', 'capture_slots.cc', 'http.cc',
  'http_server.cc', 'index_page.cc', 'listeners.cc', 'metrics.cc', 'pprof_routes.cc',
  'reply_room.cc', 'router.cc', 'server.cc', 'statsd.cc', 'symbol_route.cc', 'targets.cc',
  dependencies: [capture_dep, report_dep, dependency('boost', version: '>=1.81')],
  cpp_pch: library_headers,
)
server_dep = declare_dependency(link_with: server_lib, include_directories: '.',
                                dependencies: [capture_dep, report_dep])
