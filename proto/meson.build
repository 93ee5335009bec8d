protobuf_dep = dependency('protobuf')
protoc = find_program('protoc')

schemas = ['api', 'findings', 'history', 'manifest', 'origin', 'profile', 'sources', 'trace',
           'views']
message_sources = []
message_headers = []
foreach schema : schemas
  generated = custom_target(
    schema + '-messages',
    input: schema + '.proto',
    output: [schema + '.pb.cc', schema + '.pb.h'],
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', '@INPUT@'],
  )
  message_sources += generated[0]
  message_headers += generated[1]
endforeach

messages_lib = static_library('messages', message_sources, message_headers,
                              dependencies: [protobuf_dep, sanitizer_dep], cpp_args: quick_build + '-w')
messages_dep = declare_dependency(
  link_with: messages_lib,
  sources: message_headers,
  # Generated code is not held to this project's warnings.
  compile_args: ['-isystem', meson.project_build_root()],
  dependencies: protobuf_dep,
)
