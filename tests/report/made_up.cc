#include "made_up.h"

#include <algorithm>
#include <unordered_map>

#include "agent/formats/json.h"
#include "agent/formats/profile_builder.h"
#include "collectors/base/text.h"

namespace profpack::test {
namespace {

constexpr const char* kShopManifest = R"json({
  "format": 1, "version": "0.1.0", "host": "db1", "tags": {"ticket": "4711"},
  "start": "2026-01-02T03:04:05Z", "end": "2026-01-02T03:04:15Z",
  "cause": {"kind": "trigger", "text": "rss>2GiB"}, "stops": {"count": 3, "longest_us": 250},
  "processes": [{"pid": 10, "name": "shop", "executable": "/opt/shop", "threads": 3,
                 "descriptors": 12, "resident_bytes": 4194304, "args": ["shop", "--port=80"]},
                {"pid": 20, "name": "mailer", "threads": 1}],
  "system": {"kernel": "Linux 6.1", "distribution": "Debian 12", "cpu": "Xeon", "cpus": 8},
  "memory": {"resident_bytes": 4194304,
             "parts": [{"name": "live heap", "bytes": 3145728, "note": "sampled"},
                       {"name": "unexplained", "bytes": 1048576, "note": "slack?"}]},
  "findings": [{"kind": "hot_path", "severity": "info", "text": "most time goes to parse"},
               {"kind": "deadlock", "severity": "critical", "text": "deadlock: 2 threads", "pid": 10,
                "evidence": [{"text": "11 waits for 12", "stack": ["lock", "pay (pay.cc:7)"]}]}],
  "notes": ["a debug file was refused"]})json";

std::vector<Label> thread(const char* pid, const char* process, const char* tid, const char* name) {
  return {{"pid", pid}, {"process", process}, {"tid", tid}, {"thread", name}};
}

}  // namespace

manifest::Profile& add_profile(Contents& contents, const std::string& name,
                               const std::vector<ValueType>& columns,
                               const std::vector<MadeUpSample>& samples) {
  ProfileBuilder builder{{.sample_types = columns}};
  const std::uint64_t program = builder.add_mapping({"/opt/shop"});
  const std::uint64_t library = builder.add_mapping({"/lib/libstdc++.so.6"});
  std::unordered_map<std::string_view, std::uint64_t> locations;
  for (const MadeUpSample& sample : samples) {
    std::vector<std::uint64_t> stack;
    for (std::string_view rest = sample.stack; !rest.empty();) {
      const std::string_view function = take_word(rest, ";");
      std::uint64_t& id = locations[function];
      if (id == 0) {
        id = builder.add_location(function.starts_with("std::") ? library : program,
                                  locations.size(),
                                  std::array{ProfileBuilder::Line{function, function}});
      }
      stack.push_back(id);
    }
    std::ranges::reverse(stack);
    builder.add_sample(stack, sample.values, sample.labels);
  }
  contents.profiles[name].message = std::move(builder).finish();
  manifest::Profile& entry = *contents.manifest.add_profiles();
  entry.set_name(name);
  entry.set_status("ok");
  return entry;
}

Contents contents_with(const std::string& manifest_json) {
  Contents contents;
  parse_json(manifest_json, contents.manifest);
  return contents;
}

Contents shop() {
  Contents contents = contents_with(kShopManifest);
  add_profile(contents, "cpu", {{"samples", "count"}, {"cpu", "nanoseconds"}},
              {{"main;serve;parse", {40, 400'000'000}, thread("10", "shop", "11", "worker")},
               {"main;serve;render;copy", {30, 300'000'000}, thread("10", "shop", "12", "worker")},
               {"main;serve", {10, 100'000'000}, thread("10", "shop", "10", "shop")},
               {"main;mail;copy", {20, 200'000'000}, thread("20", "mailer", "20", "mailer")}})
      .set_source("perf");
  add_profile(contents, "heap", {{"inuse_objects", "count"}, {"inuse_space", "bytes"}},
              {{"main;serve;remember;std::vector::grow;std::allocate", {1, 2 << 20}},
               {"main;load", {9, 1 << 20}}})
      .set_covers("since_start");
  add_profile(contents, "mutex", {{"delay", "nanoseconds"}}, {});
  for (const char* name : {"block", "allocs"}) {
    parse_json(R"({"status": "unavailable", "reason": "no probe", "remedy": "preload it"})",
               *contents.manifest.add_profiles());
    contents.manifest.mutable_profiles()->rbegin()->set_name(name);
  }
  contents.files = {{"system/limits.txt", "open files\t1024\n"},
                    {kThreadsPath,
                     "goroutine 10 [running]:\nserve()\n\tshop.cc:3\n\n"
                     "goroutine 11 [sleeping]:\ngoroutine 12 [sleeping]:\npay()\n\tpay.cc:7\n"}};
  return contents;
}

}  // namespace profpack::test
