// What every hook is made of.
//
// A hook must behave exactly as the function behind it: same result, same errno, same cancellation
// points. The probe is built without exceptions, so its frames have no clean-up code, and both
// C++ exceptions and thread cancellation pass through them.
#pragma once

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "atomic_word.h"
#include "symbol_lookup.h"

#define PROFPACK_EXPORT __attribute__((visibility("default")))
#define PROFPACK_HOOK extern "C" PROFPACK_EXPORT

namespace profpack::probe {

template <std::size_t kSize>
struct Symbol {
  // NOLINTNEXTLINE(*-avoid-c-arrays): this is how a literal becomes a template argument.
  consteval Symbol(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text.begin()); }
  std::array<char, kSize> text{};
};

template <Symbol kName>
constinit inline void* cached_definition = nullptr;

// The function that the program would have reached without the probe.
template <Symbol kName>
void* next_definition() {
  void* address = load(cached_definition<kName>);
  if (address == nullptr) {
    address = find_next_definition(kName.text.data());
    store(cached_definition<kName>, address);
  }
  return address;
}

template <Symbol kName, typename Result, typename... Arguments>
[[gnu::cold, gnu::noinline]] Result find_and_call_next(Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(next_definition<kName>())(arguments...);
}

// Calls that function. Both paths are tail calls, so a hook that only forwards needs no frame.
template <Symbol kName, typename Result = int, typename... Arguments>
[[gnu::always_inline]] inline Result call_next(Arguments... arguments) {
  void* address = load(cached_definition<kName>);
  if (address == nullptr) [[unlikely]] {
    return find_and_call_next<kName, Result>(arguments...);
  }
  return reinterpret_cast<Result (*)(Arguments...)>(address)(arguments...);
}

// The probe makes its own system calls by number. libc's wrappers may be cancellation points, or
// be hooked by a library that is not ready, as tcmalloc hooks mmap. Returns -1 on failure.
template <typename... Arguments>
long system_call(long number, Arguments... arguments) {
  return call_next<"syscall", long>(number, (long)arguments...);  // NOLINT(*-casting)
}

}  // namespace profpack::probe
