#include "agent/analysis/input.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "agent/findings/finding.h"
#include "collectors/base/text.h"

namespace profpack {

Input read_input(const std::string& path) {
  return as_input(read_contents(path), path == "-" ? "standard input" : printable(path));
}

Input as_input(Reading reading, std::string name) {
  Input input{std::move(reading), std::move(name)};
  manifest::Manifest& manifest = input.contents.manifest;
  if (manifest.findings().empty()) add_profile_findings(input.contents);
  if (!input.damage.empty()) {
    // A page or a bundle that is made from it has fresh checksums, and must still say so.
    manifest.add_notes("read from a damaged copy: " + damage_text(input));
    auto& notes = *manifest.mutable_notes();
    std::rotate(notes.begin(), notes.end() - 1, notes.end());
  }
  return input;
}

std::string damage_text(const Input& input) {
  constexpr std::size_t kMostTold = 8;
  const auto told = std::span{input.damage}.first(std::min(input.damage.size(), kMostTold));
  return fmt::format("{}{}", join(told, "; "),
                     told.size() < input.damage.size() ? "; and more" : "");
}

ProcessIdentity identity_of(const manifest::Manifest& manifest, const manifest::Process& process) {
  return {manifest.host(), process.pid(), process.name(), process.started()};
}

}  // namespace profpack
