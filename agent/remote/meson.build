agent_sources += files('http_client.cc', 'remote_symbols.cc', 'url_target.cc')
