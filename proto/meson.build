protobuf_dep = dependency('protobuf')
protoc = find_program('protoc')
# gcc forgets the pragmas in what it precompiles, so it may warn falsely about char_traits.h.
library_headers = meson.current_source_dir() / 'precompiled/libraries.h'

schemas = ['api', 'findings', 'manifest', 'origin', 'profile', 'sources', 'trace', 'views']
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
                              dependencies: [protobuf_dep, sanitizer_dep], cpp_args: '-w')
messages_dep = declare_dependency(
  link_with: messages_lib,
  sources: message_headers,
  # Generated code is not held to this project's warnings.
  compile_args: ['-isystem', meson.current_build_dir()],
  dependencies: protobuf_dep,
)

proto_lib = static_library(
  'proto',
  'gzip.cc', 'json.cc', 'legacy_cpu.cc', 'message_text.cc', 'profile_builder.cc',
  'profile_decoder.cc', 'profile_totals.cc', 'text.cc', 'text_forms.cc',
  dependencies: [messages_dep, zlib_dep, fmt_dep, sanitizer_dep],
)
proto_dep = declare_dependency(link_with: proto_lib, include_directories: '.',
                               dependencies: [messages_dep, sanitizer_dep])
