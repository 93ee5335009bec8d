executable('hook_cost', 'hook_cost.cc', dependencies: threads_dep)
