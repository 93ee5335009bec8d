# libcurl is loaded when it is first needed, so only its headers are used here.
libcurl_headers = dependency('libcurl', version: '>=7.75').partial_dependency(compile_args: true)

remote_lib = static_library(
  'remote',
  'exchange.cc', 'http_client.cc', 'libcurl.cc', 'remote_symbols.cc', 'server_url.cc',
  'url_target.cc',
  dependencies: [capture_dep, symbols_dep, libcurl_headers],
)
remote_dep = declare_dependency(link_with: remote_lib, include_directories: '.',
                                dependencies: capture_dep)
