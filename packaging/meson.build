executable('demo', 'demo.cc', dependencies: threads_dep)
