test_sources += files('completion_test.cc', 'installed_test.cc', 'manual_test.cc')
if host_machine.cpu_family() == 'x86_64'
  test_sources += files('archive_test.cc')
  # The script builds these for itself. They are listed for the linter.
  foreach name : ['old_kernel', 'patient']
    executable(name, name + '.c', build_by_default: false)
  endforeach
endif
