// Contents with known answers.
#pragma once

#include <string>
#include <vector>

#include "contents.h"
#include "profile_shape.h"

namespace profpack::test {

struct MadeUpSample {
  std::string
      stack;  // root first, as "main;serve;parse". Names that start "std::" are libstdc++'s.
  std::vector<std::int64_t> values;
  std::vector<Label> labels;
};

manifest::Profile& add_profile(Contents& contents, const std::string& name,
                               const std::vector<ValueType>& columns,
                               const std::vector<MadeUpSample>& samples);

Contents contents_with(const std::string& manifest_json);

// Two processes with one second of CPU time, a heap, an empty profile, and every manifest field.
Contents shop();

}  // namespace profpack::test
