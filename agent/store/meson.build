store_lib = static_library(
  'store',
  'aws_settings.cc', 'bucket.cc', 'store_request.cc', 'uploader.cc',
  dependencies: [remote_dep, libcurl_headers, dependency('nettle')],
)
store_dep = declare_dependency(link_with: store_lib, include_directories: '.',
                               dependencies: remote_dep)
