agent_sources += files(
  'access.cc', 'agent_client.cc', 'api_routes.cc', 'call.cc', 'capture_slots.cc', 'http.cc',
  'http_server.cc', 'index_page.cc', 'pprof_routes.cc', 'recorder.cc', 'reply_room.cc', 'router.cc',
  'server.cc', 'symbol_route.cc', 'targets.cc',
)
# Only http_server.cc and agent_client.cc see Asio and Beast, which are slow to compile.
agent_deps += dependency('boost', version: '>=1.81')
