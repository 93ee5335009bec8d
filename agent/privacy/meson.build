agent_sources += files('anonymize.cc', 'masking.cc', 'pseudonyms.cc', 'secret_shapes.cc')
