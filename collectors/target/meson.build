collector_sources += files('member.cc', 'process_search.cc', 'process_tree.cc')
