#pragma once

#include <map>
#include <string>
#include <vector>

#include "proto/manifest.pb.h"

namespace profpack {

// Gives the crashes of many bundles one finding for each signature. Bundles may report the same
// crashes. Where their times do not tell how many they share, the count is the least possible.
class CrashGroups {
 public:
  void add(manifest::Finding finding, const manifest::Manifest& bundle);

  // The most frequent first.
  void write_to(manifest::Manifest& manifest) &&;

 private:
  // What one bundle says of one signature.
  struct Report {
    manifest::Crash crash;
    int pid = 0;
    int root = 0;
    // Otherwise it is one of the bundles that crashes cause, which share none with each other.
    bool is_of_window = false;

    [[nodiscard]] bool may_share_with(const Report& window) const;
  };
  struct Group {
    manifest::Finding example;
    std::map<std::string, std::vector<Report>> hosts;
  };

  static std::uint32_t count_of(std::vector<Report>& reports);
  static manifest::Finding sum_up(Group group);

  std::map<std::string, Group> groups_;
};

}  // namespace profpack
