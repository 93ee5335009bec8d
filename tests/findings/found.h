// A bundle's findings, as a script would read them.
#pragma once

#include <algorithm>

#include "agent/formats/json.h"
#include "proto/manifest.pb.h"
#include "testing.h"

namespace profpack::test {

struct Found {
  explicit Found(OpenedBundle opened) : bundle(std::move(opened)) {
    parse_json(bundle.files.at("manifest.json"), manifest);
  }

  [[nodiscard]] std::vector<manifest::Finding> all(const std::string& kind) const {
    std::vector<manifest::Finding> found;
    std::ranges::copy_if(manifest.findings(), std::back_inserter(found),
                         [&](const manifest::Finding& one) { return one.kind() == kind; });
    return found;
  }

  [[nodiscard]] bool has(const std::string& kind) const { return !all(kind).empty(); }

  [[nodiscard]] manifest::Finding only(const std::string& kind) const {
    INFO(kind, " among ", texts());
    REQUIRE(all(kind).size() == 1);
    return all(kind).front();
  }

  [[nodiscard]] std::string texts() const {
    std::string text;
    for (const manifest::Finding& one : manifest.findings()) text += one.text() + "\n";
    return text;
  }

  // The tests may be throttled themselves, and then the target truly is.
  [[nodiscard]] std::string alarms() const {
    const std::string& cgroup = bundle.files.at("system/cgroup.txt");
    std::string text;
    for (const manifest::Finding& one : manifest.findings()) {
      const bool is_of_host = one.kind() == "cpu_throttled" && contains(cgroup, "throttled");
      if (one.severity() != "info" && !is_of_host) text += one.DebugString();
    }
    return text;
  }

  // 0 if there is no such part.
  [[nodiscard]] double mebibytes(const std::string& part) const {
    const auto& parts = manifest.memory().parts();
    const auto found =
        std::ranges::find_if(parts, [&](const auto& one) { return one.name() == part; });
    return found == parts.end() ? 0 : found->bytes() / (1 << 20);
  }

  OpenedBundle bundle;
  manifest::Manifest manifest;
};

// All of a finding's evidence, texts and frames.
inline std::string evidence_of(const manifest::Finding& finding) {
  std::string text;
  for (const auto& evidence : finding.evidence()) {
    text += evidence.text() + "\n";
    for (const std::string& frame : evidence.stack()) text += "  " + frame + "\n";
  }
  return text;
}

// The paths of the members that hold this text, once decompressed.
inline std::string members_with(const OpenedBundle& bundle, const std::string& text) {
  std::string paths;
  for (const auto& [path, bytes] : bundle.files) {
    if (contains(path.ends_with(".gz") ? gunzip(bytes) : bytes, text)) paths += path + " ";
  }
  return paths;
}

inline std::string tid_of(const Child& program, const std::string& name) {
  return std::to_string(static_cast<long>(program.fact(name)));
}

}  // namespace profpack::test
