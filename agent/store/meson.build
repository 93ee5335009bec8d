store_lib = static_library(
  'store',
  'aws_file.cc', 'aws_settings.cc', 'bucket.cc', 'store_reply.cc', 'store_request.cc',
  'uploader.cc',
  dependencies: [remote_dep, libcurl_headers, dependency('inih'), dependency('nettle'),
                 dependency('pugixml')],
)
store_dep = declare_dependency(link_with: store_lib, include_directories: '.',
                               dependencies: remote_dep)
