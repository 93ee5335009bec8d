#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>

#include "proto/manifest.pb.h"

namespace profpack {

// Gives the crashes of many bundles one finding for each signature.
class CrashGroups {
 public:
  void add(manifest::Finding finding);

  // The most frequent first.
  void write_to(manifest::Manifest& manifest) &&;

 private:
  struct Group {
    manifest::Finding finding;  // the first one's, as the example
    std::set<std::string> hosts;
    std::set<std::tuple<std::string, int, std::string>> counted;  // host, pid and time
  };

  std::map<std::string, Group> groups_;
};

}  // namespace profpack
