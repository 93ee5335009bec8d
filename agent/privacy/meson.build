agent_sources += files('anonymize.cc', 'line_masking.cc', 'masking.cc', 'pseudonyms.cc',
                       'secret_marks.cc')
