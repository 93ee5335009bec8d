#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "kernel_symbols.h"
#include "module_symbols.h"
#include "raw_profile.h"

namespace profpack {

// Names the frames of one capture. Not thread-safe.
class Symbolizer {
 public:
  // Call before naming a profile's frames.
  void prepare(const RawProfile& profile);

  // Innermost inlined function first; empty for a frame with no name.
  const std::vector<SourceFrame>& name(const Frame& frame);

  // A kernel address as if the kernel were not placed at random, which a bundle must not give away.
  [[nodiscard]] std::uint64_t public_address(const Frame& frame) const;

  // What a reader should know about the names.
  [[nodiscard]] const std::set<std::string>& notes() const { return notes_; }

 private:
  std::vector<SourceFrame> look_up(const Frame& frame);
  ModuleSymbols* symbols_of(const Module& module);

  KernelNames kernel_;
  std::map<const Image*, std::unique_ptr<ModuleSymbols>> modules_;
  std::map<Frame, std::vector<SourceFrame>> names_;
  std::set<std::string> notes_;
};

}  // namespace profpack
