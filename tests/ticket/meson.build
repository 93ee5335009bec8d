test_sources += files('alarms_test.cc', 'attachments_test.cc', 'descriptors_test.cc',
                      'handled_bundles_test.cc', 'installation_test.cc', 'rpm_test.cc')
