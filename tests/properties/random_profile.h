// Random profiles, and the plain table that each should amount to.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "agent/analysis/input.h"
#include "agent/formats/profile_builder.h"

namespace profpack::test::properties {

struct Key {
  std::vector<std::string> stack;  // leaf first
  std::map<std::string, std::string> labels;

  auto operator<=>(const Key&) const = default;
};

// It has no row of zeros.
using Table = std::map<Key, std::vector<std::int64_t>>;

Table operator+(Table left, const Table& right);
Table table_of(const pprof::Profile& profile);

struct RandomProfile {
  pprof::Profile message;
  Table table;
};

// Named as in a bundle: "cpu", "goroutine", "mutex" or "heap". It has recursion, inlining, repeated
// stacks and awkward names, and its program is loaded at a random address.
RandomProfile random_profile(const std::string& name, std::mt19937& random);

// A bundle of that one profile.
Input input_with(const std::string& name, pprof::Profile profile);
pprof::Profile profile_in(const Contents& contents, const std::string& name);

}  // namespace profpack::test::properties
