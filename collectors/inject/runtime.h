// What injection needs to know of a process's libc, loader and allocator.
#pragma once

#include <set>
#include <vector>

#include "collectors/code/address_space.h"
#include "collectors/code/image.h"
#include "collectors/linux/process.h"
#include "collectors/region/load_request.h"

namespace profpack {

struct Runtime {
  // Only reads. Throws Unavailable for a process that cannot take the probe.
  Runtime(const Process& process, const AddressSpace& space, const UniqueFd& memory);

  // Before glibc 2.34, libpthread is part of the first and libdl of the second.
  std::set<const Image*> libc;
  std::set<const Image*> loader;
  const Image* program = nullptr;
  std::set<const Image*> allocators;  // other than libc

  // libc's functions that hold no lock which dlopen needs, and call nothing back.
  std::vector<unwind::AddressRange> harmless_functions;
  unwind::AddressRange fork;
  std::size_t frames_below_main = 0;       // of libc
  std::uint64_t system_call = 0;           // the instructions `syscall; ret`
  std::uint64_t signal_return = 0;         // where a signal handler returns to
  std::set<std::uint64_t> signal_returns;  // that one, and libpthread's
  loader::Libc functions{};
};

}  // namespace profpack
