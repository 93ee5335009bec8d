// The mapping in the target that holds the loader, its request and the probe's file.
#pragma once

#include <optional>
#include <string>

#include "collectors/inject/borrowed_thread.h"
#include "collectors/inject/inject_settings.h"
#include "collectors/region/load_request.h"

namespace profpack {

class LoaderMapping {
 public:
  // Does beforehand all that it can, since the thread stands still for the rest.
  LoaderMapping(const Process& process, const UniqueFd& memory, const Runtime& runtime,
                const region::Rates& rates);

  // Maps and fills it, and sends the thread in. False if the thread got away first.
  // Throws Unavailable.
  bool start_on(BorrowedThread& thread, const region::Injection& lease);

  // After the thread has been let go. False if it found the loader busy, and left no trace.
  // Throws Unavailable.
  [[nodiscard]] bool await_outcome() const;

 private:
  const UniqueFd& memory_;
  std::string probe_;
  loader::LoadRequest request_;
  std::uint64_t address_ = 0;
};

}  // namespace profpack
