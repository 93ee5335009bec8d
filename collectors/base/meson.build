collector_sources += files('descriptor_shelf.cc', 'io.cc', 'task.cc', 'text.cc', 'units.cc')
