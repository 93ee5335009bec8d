agent_sources += files(
  'gzip.cc', 'json.cc', 'message_text.cc', 'profile_builder.cc',
  'profile_decoder.cc', 'profile_totals.cc', 'tar_file.cc', 'text_forms.cc',
)
agent_deps += [dependency('libarchive'), zlib_dep]
