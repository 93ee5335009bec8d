#include "agent/remote/remote_symbols.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/bundle/foreign_frames.h"
#include "agent/bundle/legacy_forms.h"
#include "collectors/base/text.h"
#include "collectors/symbols/module_symbols.h"

namespace profpack {
namespace {

constexpr std::size_t kMostInPost = 10'000;
constexpr std::size_t kMostInGet = 200;  // which fit the 4 KiB that any server allows a URL

// Splits `outer--inner`, the notation for an inlined function.
std::vector<SourceFrame> frames_in(std::string_view text) {
  std::vector<SourceFrame> frames;
  while (!text.empty()) {
    std::size_t end = text.find("--");
    while (end != std::string_view::npos && text.substr(0, end).ends_with("operator")) {
      end = text.find("--", end + 2);
    }
    const std::string_view name = text.substr(0, end);
    if (!name.empty()) frames.push_back({display_name(name), std::string{name}});
    text.remove_prefix(std::min(name.size() + 2, text.size()));
  }
  std::ranges::reverse(frames);
  return frames;
}

}  // namespace

void RemoteSymbols::name(pprof::Profile& profile) {
  std::vector<std::uint64_t> unknown;
  for (const pprof::Location& location : profile.location()) {
    if (!location.line().empty() || location.address() == 0) continue;
    if (names_.try_emplace(location.address()).second) unknown.push_back(location.address());
  }
  try {
    if (!trouble_) look_up(unknown);
  } catch (const NoReply& error) {
    trouble_ = error.what();
  }
  name_frames(profile, [&](const pprof::Location& location) {
    std::vector<SourceFrame> frames = frames_in(names_[location.address()]);
    // Without this flag, pprof would take names from whatever file it finds at that path.
    if (!frames.empty() && location.mapping_id() != 0) {
      profile.mutable_mapping(static_cast<int>(location.mapping_id() - 1))->set_has_functions(true);
    }
    return frames;
  });
  if (!unknown.empty()) drop_allocator_frames(profile);
}

void RemoteSymbols::look_up(std::span<const std::uint64_t> addresses) {
  while (!addresses.empty() && !trouble_) {
    const auto batch =
        addresses.first(std::min(addresses.size(), takes_post_ ? kMostInPost : kMostInGet));
    RemoteRequest request{.path = path_};
    (takes_post_ ? request.body.emplace() : request.query) =
        fmt::format("{:#x}", fmt::join(batch, "+"));
    const RemoteReply reply = client_.fetch(request);
    if (reply.status == 405 && takes_post_) {
      takes_post_ = false;  // as since Go 1.22
    } else if (reply.status != 200 || reply.is_web_page()) {
      trouble_ = client_.explain(reply).reason;
    } else {
      take_names(reply.body);
      addresses = addresses.subspan(batch.size());
    }
  }
}

void RemoteSymbols::take_names(std::string_view reply) {
  while (!reply.empty()) {
    std::string_view line = take_line(reply);
    const auto address = parse_number<std::uint64_t>(take_word(line), 16);
    const std::string_view name = take_line(line);
    const auto asked = address ? names_.find(*address) : names_.end();
    const bool is_a_name = !name.starts_with("0x") && !name.starts_with('?') && name != "(unknown)";
    if (asked != names_.end() && is_a_name) asked->second = name;
  }
}

}  // namespace profpack
