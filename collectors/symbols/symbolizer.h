// collectors/symbols: turns addresses into function names, files and lines.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "collectors/model/stack.h"
#include "collectors/symbols/perf_map.h"
#include "collectors/symbols/symbol_cache.h"

namespace profpack {

// Names the frames of one capture. Not thread-safe.
class Symbolizer {
 public:
  explicit Symbolizer(SymbolCache& cache) : cache_(cache) {}
  Symbolizer(const Symbolizer&) = delete;
  Symbolizer& operator=(const Symbolizer&) = delete;
  ~Symbolizer() { cache_.trim(); }

  // Innermost inlined function first; empty for a frame with no name.
  const std::vector<SourceFrame>& name(const Frame& frame);

  // Remarks for the user, such as why a module's frames have no names.
  [[nodiscard]] const std::set<std::string>& notes() const { return notes_; }

 private:
  using Names = std::vector<SourceFrame>;

  const Names& look_up(const Frame& frame);
  const Names& look_up_in_file(const Frame& frame);
  std::shared_ptr<SymbolCache::Entry> load(const Module& module);

  SymbolCache& cache_;
  std::shared_ptr<const KernelSymbols> kernel_;
  std::map<const Module*, std::shared_ptr<SymbolCache::Entry>> modules_;
  std::map<const Module*, PerfMap> perf_maps_;
  std::unordered_map<Frame, const Names*> by_frame_;
  // By a table and an address in it. All processes that map a file share that file's names.
  std::map<std::pair<const void*, std::uint64_t>, Names> names_;
  std::set<std::string> notes_;
};

}  // namespace profpack
