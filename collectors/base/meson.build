collector_sources += files(
  'descriptor_shelf.cc', 'io.cc', 'one_word.cc', 'task.cc', 'text.cc', 'units.cc',
)
