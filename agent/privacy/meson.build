agent_sources += files('anonymize.cc', 'masking.cc', 'pseudonyms.cc')
