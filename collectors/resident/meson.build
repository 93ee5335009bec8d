collector_sources += files('claims.cc', 'estimate.cc', 'huge_pages.cc', 'process_pages.cc',
                           'resident_ledger.cc', 'resident_watch.cc')
