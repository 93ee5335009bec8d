agent_sources += files(
  'gzip.cc', 'json.cc', 'message_text.cc', 'packed_profile.cc', 'profile_builder.cc',
  'profile_decoder.cc', 'profile_totals.cc', 'tar_file.cc', 'text_forms.cc',
)
agent_deps += [dependency('libarchive'), dependency('libdeflate'), zlib_dep]
