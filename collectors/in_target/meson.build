# probe/ comes last, as it links the sources of all three into one library.
subdir('gperftools')
subdir('hooks')
subdir('probe')
if host_machine.cpu_family() == 'x86_64'
  subdir('loader')
endif
