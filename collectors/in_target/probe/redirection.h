// Redirects calls that the loader would not bind to the hooks, as all are under an injected probe.
//
// Each hook replaces the first definition of its name: in the GOT slots that hold that function,
// and in its module's symbol table. So whatever the loader resolves later, lazily or for a new
// module, reaches the hook exactly where it would have reached the function.
#pragma once

namespace profpack::probe {

// Call it with the loader's lock held. False if some calls will bypass the hooks.
bool redirect_calls_to_hooks();

// For a preloaded probe, at start-up. A lookup that starts behind the probe, as under RTLD_DEEPBIND
// or by dlsym on libc's handle, then finds the hooks of libc's allocator too.
void redirect_libc_allocator();

// The function that the hook of this name has taken the place of, or null.
void* redirected_function(const char* name);

// The same by the hook's address. Any other function is returned as it is.
void* behind_redirection(void* function);

}  // namespace profpack::probe
