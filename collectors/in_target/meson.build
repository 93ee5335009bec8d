subdir('gperftools')
subdir('probe')
if host_machine.cpu_family() == 'x86_64'
  subdir('loader')
endif
