collector_sources += files('descriptor_shelf.cc', 'io.cc', 'text.cc', 'units.cc')
