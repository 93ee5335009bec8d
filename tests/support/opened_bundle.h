// Bundles and profiles as a reader sees them. Opening one checks that it is valid.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace profpack::test {

struct OpenedSample {
  std::vector<std::string> functions;  // leaf first, inlined ones included
  std::vector<std::string> places;     // "file:line" for each of them
  std::vector<std::int64_t> values;
  std::map<std::string, std::string> labels;
  std::string
      identity;  // its addresses in hex and its labels, which is all that a scraper matches on

  [[nodiscard]] bool has(const std::string& function) const;
  // Whether each of these is called directly by the next.
  [[nodiscard]] bool has_chain(const std::vector<std::string>& chain) const;
};

struct OpenedProfile {
  explicit OpenedProfile(const std::string& gzipped);

  [[nodiscard]] OpenedProfile under(const std::string& function) const;
  [[nodiscard]] OpenedProfile where(const std::string& label, const std::string& value) const;

  // Of one column; by default the one that pprof shows.
  [[nodiscard]] double total(const std::string& type = "") const;

  std::vector<std::string> types;  // "type/unit"
  std::string period_type;
  std::int64_t period = 0;
  std::string default_type;
  std::int64_t duration_ns = 0;
  std::vector<std::string> mappings;
  std::vector<std::string> build_ids;
  std::vector<OpenedSample> samples;
};

struct ManifestEntry {
  std::string status;
  std::string source;
  std::string covers;
  std::string reason;
  std::string remedy;
  double rooted = 0;
  double lost = 0;
  bool is_estimate = false;
};

struct OpenedBundle {
  explicit OpenedBundle(const std::string& archive);
  static OpenedBundle from_file(const std::string& path);

  [[nodiscard]] OpenedProfile profile(const std::string& name) const;
  [[nodiscard]] const ManifestEntry& operator[](const std::string& name) const {
    return entries.at(name);
  }

  std::vector<std::string> paths;  // in order
  std::map<std::string, std::string> files;
  std::map<std::string, ManifestEntry> entries;
  std::map<std::string, std::string> tags;
  std::vector<int> pids;
  std::string notes;
  bool is_cancelled = false;
  unsigned stops = 0;
};

std::string gunzip(const std::string& bytes);

}  // namespace profpack::test
