#include "agent/analysis/renames.h"

#include <algorithm>
#include <cctype>

#include "agent/encoding/profile_encoder.h"
#include "agent/encoding/thread_text.h"
#include "agent/encoding/trace_encoder.h"
#include "agent/findings/finding.h"
#include "agent/formats/gzip.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

// With its line feed.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
  text.remove_prefix(line.size());
  return line;
}

// Of a frame's second line in the dump, if that has no source.
std::optional<std::uint64_t> offset_in(std::string_view place) {
  constexpr std::string_view kNoSource = "\t?:0";
  if (!place.starts_with(kNoSource)) return std::nullopt;
  place.remove_prefix(kNoSource.size());
  const std::string_view offset = take_word(place, " +\n");
  return offset.empty() ? 0 : parse_number<std::uint64_t>(offset, 16);
}

// The frame that a finding's text speaks of.
std::string site_in(const manifest::Finding::Evidence& evidence) {
  return site_of(StackLines{evidence.stack().begin(), evidence.stack().end()});
}

void replace_frame(std::string& text, const std::string& unnamed, const std::string& name) {
  const std::size_t at = text.find(unnamed);
  if (at == std::string::npos) return;
  const auto next = static_cast<unsigned char>(text[at + unnamed.size()]);
  if (std::isxdigit(next) == 0) text.replace(at, unnamed.size(), name);
}

// Empty unless it is profpack's own, and whole.
std::optional<std::string> unpack_and_rename(const std::string& packed,
                                             const FrameRenamer& rename) {
  Quota quota = ProfileQuotas{}.bytes;
  const Gunzipped trace = gunzip(packed, quota);
  return trace.is_whole ? rename_trace_frames(trace.bytes, rename) : std::nullopt;
}

}  // namespace

std::set<std::string> unnamed_frames_in_trace(const Contents& contents) {
  std::set<std::string> names;
  const auto trace = contents.profiles.find("trace");
  if (trace == contents.profiles.end() || !is_gzip(trace->second.opaque)) return names;
  unpack_and_rename(trace->second.opaque, [&](const std::string& name) {
    if (module_of_unnamed(name)) names.insert(name);
    return Renames::Frames{{name}};
  });
  return names;
}

Renames::Key Renames::key_of(const std::string& old_name, const Frames& frames) {
  return {old_name, module_of_unnamed(old_name) ? 0 : frames.back().offset};
}

void Renames::add(const std::string& old_name, const Frames& frames) {
  // An offset is known only within the function that the new name stands for.
  if (frames.empty() || (!module_of_unnamed(old_name) && frames.back().name != old_name)) {
    unclear_names_.insert(old_name);
    return;
  }
  const auto [known, is_new] = frames_.try_emplace(key_of(old_name, frames), frames);
  if (!is_new && frames_text(known->second) != frames_text(frames)) unclear_names_.insert(old_name);
}

void Renames::add_creator(const std::string& old_name, const Frames& frames, const Frames& stack) {
  const std::string text = creator_text(stack);
  const auto known = creators_.try_emplace(key_of(old_name, frames), text).first;
  if (known->second != text) known->second.clear();
}

void Renames::apply_to(Contents& contents) const {
  if (frames_.empty()) return;
  for (ArchiveEntry& file : contents.files) {
    if (file.path == kThreadsPath) file.bytes = rename_thread_dump(file.bytes);
  }
  for (manifest::Finding& finding : *contents.manifest.mutable_findings()) {
    for (manifest::Finding::Evidence& evidence : *finding.mutable_evidence()) {
      const std::string old_site = site_in(evidence);
      rename_evidence(evidence);
      if (!module_of_unnamed(old_site)) continue;
      replace_frame(*finding.mutable_text(), old_site, site_in(evidence));
      replace_frame(*evidence.mutable_text(), old_site, site_in(evidence));
    }
  }
  const auto trace = contents.profiles.find("trace");
  if (trace == contents.profiles.end() || !is_gzip(trace->second.opaque)) return;
  if (auto renamed = rename_trace(trace->second.opaque)) {
    trace->second.opaque = std::move(*renamed);
  } else {
    contents.manifest.add_notes("symbolize: the trace could not be read, and keeps its old names");
  }
}

const Renames::Frames* Renames::find(const Key& key) const {
  const auto found = frames_.find(key);
  return found != frames_.end() && !unclear_names_.contains(key.first) ? &found->second : nullptr;
}

const Renames::Frames* Renames::find_unnamed(const std::string& name) const {
  return module_of_unnamed(name) ? find({name, 0}) : nullptr;
}

std::optional<std::string> Renames::rename_entry(std::string_view call,
                                                 std::string_view place) const {
  constexpr std::string_view kCreator = "created by ";
  constexpr std::string_view kCall = "()\n";
  const auto offset = offset_in(place);
  if (!offset) return std::nullopt;
  if (call.ends_with(kCall)) {
    call.remove_suffix(kCall.size());
    const Frames* frames = find({std::string{call}, *offset});
    return frames != nullptr ? std::optional{frames_text(*frames)} : std::nullopt;
  }
  if (!call.starts_with(kCreator)) return std::nullopt;
  call.remove_prefix(kCreator.size());
  const Key key{take_word(call, "\n"), *offset};
  const Frames* frames = find(key);
  if (frames == nullptr) return std::nullopt;
  const auto known = creators_.find(key);
  std::string text = known != creators_.end() ? known->second : creator_text(*frames);
  if (!text.empty()) return text;
  // It is std::thread's own, and several places call it.
  const std::string own = frames_text(std::span{*frames}.last(1));
  return std::string{kCreator} + frames->back().name + own.substr(own.find('\n'));
}

std::string Renames::rename_thread_dump(std::string_view text) const {
  std::string renamed;
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    std::string_view rest = text;
    if (const auto entry = rename_entry(line, take_line(rest))) {
      renamed += *entry;
      text = rest;
    } else {
      renamed += line;
    }
  }
  return renamed;
}

void Renames::rename_evidence(manifest::Finding::Evidence& evidence) const {
  for (const std::string& line : std::exchange(*evidence.mutable_stack(), {})) {
    const Frames* frames = find_unnamed(line);
    for (const std::string& each : frames != nullptr ? lines_of(*frames) : StackLines{line}) {
      evidence.add_stack(each);
    }
  }
}

std::optional<std::string> Renames::rename_trace(const std::string& packed) const {
  const auto renamed = unpack_and_rename(packed, [&](const std::string& name) {
    const Frames* frames = find_unnamed(name);
    return frames != nullptr ? *frames : Frames{{name}};
  });
  return renamed ? std::optional{gzip(*renamed)} : std::nullopt;
}

}  // namespace profpack
