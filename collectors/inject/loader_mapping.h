// The mapping in the target that holds the loader, its request and the probe's file.
#pragma once

#include <string>

#include "collectors/inject/borrowed_thread.h"
#include "collectors/region/load_request.h"

namespace profpack {

// in_target/loader/loader.cc as position-independent machine code. It starts at its first byte.
std::span<const std::byte> loader_code();

class LoaderMapping {
 public:
  // Prepares all that it can in advance, since the thread is stopped during `start_on`.
  LoaderMapping(const Process& process, const UniqueFd& memory, const Runtime& runtime,
                const region::Rates& rates);

  // Creates and fills the mapping, and points the thread at it. False if the thread was lost first.
  // Throws Unavailable.
  bool start_on(BorrowedThread& thread, const region::Injection& lease);

  // Call after detaching. False if the dynamic loader was busy; the mapping is then gone. Throws
  // Unavailable.
  [[nodiscard]] bool await_outcome() const;

 private:
  const UniqueFd& memory_;
  std::string probe_;
  loader::LoadRequest request_;
  std::uint64_t address_ = 0;
};

}  // namespace profpack
