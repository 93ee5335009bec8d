agent_sources += files('exchange.cc', 'libcurl.cc', 'listeners.cc', 'server_url.cc')
# libcurl is loaded when it is first needed, so only its headers are used here.
agent_deps += dependency('libcurl', version: '>=7.66').partial_dependency(compile_args: true)
