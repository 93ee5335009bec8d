// The building blocks of hooks: ways to call the function behind one.
//
// A hook must behave exactly as the function behind it: same result, same errno, same cancellation
// points, and at most 256 bytes more of the stack. The probe is built without exceptions, so its
// frames have no clean-up code, and both C++ exceptions and thread cancellation pass through them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "collectors/in_target/probe/atomic_word.h"
#include "collectors/in_target/probe/symbol_lookup.h"

#define PROFPACK_EXPORT __attribute__((visibility("default")))
#define PROFPACK_HOOK extern "C" PROFPACK_EXPORT

namespace profpack::probe {

template <std::size_t kSize>
struct Symbol {
  // NOLINTNEXTLINE(*-avoid-c-arrays): this is how a literal becomes a template argument.
  consteval Symbol(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text.begin()); }
  std::array<char, kSize> text{};
};

template <Symbol kName, Finder kFind>
constinit inline void* cached_definition = nullptr;

template <Symbol kName, Finder kFind>
void* definition() {
  void* address = load(cached_definition<kName, kFind>);
  if (address == nullptr) {
    address = look_up(kFind, kName.text.data());
    store(cached_definition<kName, kFind>, address);
  }
  return address;
}

// Lazy binding, as in a PLT: the first call looks the function up and replaces the pointer. So a
// hook that only forwards is one jump, with no test and no frame.
template <Symbol kName, Finder kFind, typename Result, typename... Arguments>
struct Link {
  using Function = Result (*)(Arguments...);

  [[gnu::cold]] static Result find_and_call(Arguments... arguments) {
    const auto found = reinterpret_cast<Function>(definition<kName, kFind>());
    store(function, found);
    return found(arguments...);
  }

  static constinit inline Function function = find_and_call;
};

template <Symbol kName, Finder kFind, typename Result, typename... Arguments>
[[gnu::always_inline]] inline Result call_definition(Arguments... arguments) {
  return load(Link<kName, kFind, Result, Arguments...>::function)(arguments...);
}

// The function that the program would have reached without the probe.
template <Symbol kName>
void* next_definition() {
  return definition<kName, find_next_definition>();
}

template <Symbol kName, typename Result = int, typename... Arguments>
[[gnu::always_inline]] inline Result call_next(Arguments... arguments) {
  return call_definition<kName, find_next_definition, Result>(arguments...);
}

// Calls libc directly, for the probe's own needs. Another library's hook, such as libfaketime's,
// might lie, lock or allocate, or not be ready.
template <Symbol kName, typename Result = int, typename... Arguments>
[[gnu::always_inline]] inline Result call_libc(Arguments... arguments) {
  return call_definition<kName, find_libc_definition, Result>(arguments...);
}

// False if another library stands between the hook and libc, and must see the call as it was made.
template <Symbol kName>
bool next_is_libcs() {
  return next_definition<kName>() == definition<kName, find_libc_definition>();
}

// A test that is not optimised away. libc declares many arguments nonnull, yet accepts null.
template <typename T>
bool is_null(const T* argument) {
  asm("" : "+r"(argument));
  return argument == nullptr;
}

}  // namespace profpack::probe
