// Contents with known answers.
#pragma once

#include <string>
#include <vector>

#include "agent/bundle/contents.h"
#include "collectors/model/profile_shape.h"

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

// A manifest whose one stack has three frames of locking inside the program's own.
inline constexpr const char* kDeepDeadlock = R"json({"findings": [{"severity": "critical",
  "evidence": [{"stack": ["futex_wait (futex.h:146)", "pthread_mutex_lock",
    "std::lock_guard<std::recursive_timed_mutex>::lock_guard (std_mutex.h:229)",
    "transfer (bank.cc:9)", "start_thread (pthread_create.c:442)"]}]}]})json";

// Two processes with one second of CPU time, a heap, an empty profile, and every manifest field.
Contents shop();

}  // namespace profpack::test
