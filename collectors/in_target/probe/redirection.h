// Puts the hooks of an injected probe in the way of the program's calls.
//
// Each hook stands for one function: the first of its name. Slots that hold that function get the
// hook, and so does the function's entry in its module's symbol table. So whatever the loader
// resolves later, lazily or for a new module, reaches the hook exactly where it would have reached
// the function.
#pragma once

namespace profpack::probe {

// Call it with the loader's lock held. False if some calls will go past the hooks.
bool redirect_calls_to_hooks();

// The function that the hook of this name has taken the place of, or null.
void* redirected_function(const char* name);

// The same by the hook's address. Any other function is returned as it is.
void* behind_redirection(void* function);

}  // namespace profpack::probe
