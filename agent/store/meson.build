agent_sources += files(
  'aws_file.cc', 'aws_settings.cc', 'bucket.cc', 'signature.cc', 'store_reply.cc',
  'store_request.cc', 'uploader.cc',
)
agent_deps += [dependency('inih'), dependency('pugixml')]
