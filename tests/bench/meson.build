foreach program : ['rounds', 'subject']
  executable(program, program + '.cc', dependencies: threads_dep)
endforeach
