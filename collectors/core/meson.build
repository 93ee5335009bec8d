collector_sources += files('core_bytes.cc', 'core_file.cc', 'core_notes.cc', 'mapped_files.cc')
