#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "agent/analysis/columns.h"

namespace profpack {

// Adds up profiles, one at a time and exactly. It holds each distinct string, function, location
// and sample once, and only those that are used. The profiles must be canonical.
class ProfileSum {
 public:
  // Whether the mappings of one build, which each process loads somewhere else, become one.
  enum class Addresses : std::uint8_t { kRebased, kKept };

  explicit ProfileSum(Addresses addresses = Addresses::kRebased);

  // Unless `host` is empty, it labels the samples that have none. Throws Mismatch, and then has
  // added nothing.
  void add(pprof::Profile part, std::string_view host = {});

  // Sample types that were given up, because some part lacked them.
  [[nodiscard]] const std::set<std::string>& dropped_columns() const { return dropped_columns_; }
  [[nodiscard]] bool has_mixed_clocks() const { return has_mixed_clocks_; }

  pprof::Profile finish() &&;

 private:
  class Copier;
  using Index = std::unordered_map<std::string, std::uint64_t>;

  std::int64_t intern(const std::string& text);
  void take_shape(const pprof::Profile& part);
  std::vector<ColumnPair> make_room(pprof::Profile& part);
  void keep_only(const pprof::Profile& part, const std::vector<ColumnPair>& columns);
  void add_header(const pprof::Profile& part);

  Addresses addresses_;
  pprof::Profile sum_;
  Index strings_;
  Index mappings_;  // this and the rest: by the encoding of what tells entries apart
  Index functions_;
  Index locations_;
  Index samples_;
  std::vector<std::uint64_t> magnitudes_;  // by column: a bound on any sum of its values
  std::set<std::string> dropped_columns_;
  bool has_mixed_clocks_ = false;
  bool has_unknown_duration_ = false;
};

}  // namespace profpack
