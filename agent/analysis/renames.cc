#include "agent/analysis/renames.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <tuple>

#include "agent/bundle/foreign_frames.h"
#include "agent/encoding/profile_encoder.h"
#include "agent/findings/crash_findings.h"
#include "agent/formats/gzip.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

bool is_same(const SourceFrame& a, const SourceFrame& b) {
  return std::tie(a.name, a.file, a.line, a.offset) == std::tie(b.name, b.file, b.line, b.offset);
}

// Empty unless the trace is whole, and profpack wrote it.
std::optional<std::string> unpack_and_rename(const std::string& packed,
                                             const FrameRenamer& rename) {
  Quota quota = ProfileQuotas{}.bytes;
  const Gunzipped trace = gunzip(packed, quota);
  return trace.is_whole ? rename_trace_frames(trace.bytes, rename) : std::nullopt;
}

}  // namespace

std::set<std::string> unnamed_frames_in_trace(const Contents& contents) {
  std::set<std::string> names;
  for (const auto& [profile, stored] : contents.profiles) {
    if (!is_gzip(stored.opaque)) continue;
    unpack_and_rename(stored.opaque, [&](const std::string& name) {
      if (module_of_unnamed(name)) names.insert(name);
      return Renames::Frames{{name}};
    });
  }
  return names;
}

Renames::Key Renames::key_of(const std::string& old_name, const Frames& frames) {
  return {old_name, module_of_unnamed(old_name) ? 0 : frames.back().offset};
}

void Renames::add(const std::string& old_name, const Frames& frames) {
  // A named frame is keyed by its offset, which is comparable only if the function stays the same.
  if (frames.empty() || (!module_of_unnamed(old_name) && frames.back().name != old_name)) {
    ambiguous_names_.insert(old_name);
    return;
  }
  const auto [known, is_new] = frames_.try_emplace(key_of(old_name, frames), frames);
  if (!is_new && !std::ranges::equal(known->second, frames, is_same))
    ambiguous_names_.insert(old_name);
}

void Renames::add_creator(const std::string& old_name, const Frames& frames, const Frames& stack) {
  const std::optional<SourceFrame> creator = creator_in(stack);
  auto& known = creators_.try_emplace(key_of(old_name, frames), creator).first->second;
  if (!known || !creator || !is_same(*known, *creator)) known.reset();
}

void Renames::apply_to(Contents& contents) const {
  if (frames_.empty()) return;
  for (ArchiveEntry& file : contents.files) {
    if (file.path == kThreadsPath) file.bytes = rename_thread_dump(file.bytes);
  }
  for (manifest::Finding& finding : *contents.manifest.mutable_findings()) rename(finding);
  for (auto& [profile, stored] : contents.profiles) {
    if (!is_gzip(stored.opaque)) continue;
    const auto trace = unpack_and_rename(stored.opaque, std::bind_front(&Renames::renamed, this));
    if (trace) {
      stored.opaque = gzip(*trace);
    } else {
      contents.manifest.add_notes(
          "symbolize: the trace could not be read, and keeps its old names");
    }
  }
}

const Renames::Frames* Renames::find(const Key& key) const {
  const auto found = frames_.find(key);
  return found != frames_.end() && !ambiguous_names_.contains(key.first) ? &found->second : nullptr;
}

Renames::Frames Renames::renamed(const std::string& name) const {
  const auto base = module_of_unnamed(name);
  if (!base) return {{name}};
  const Frames* frames = find({name, 0});
  if (const auto offset = parse_number<std::uint64_t>(name.substr(base->size() + 1), 16);
      frames == nullptr && offset) {
    frames = find({std::string{*base}, *offset});
  }
  return frames != nullptr ? *frames : Frames{{name}};
}

void Renames::rename(ThreadGroup& group) const {
  const auto find_frame = [&](const SourceFrame& frame) {
    return frame.file.empty() ? find({frame.name, frame.offset}) : nullptr;
  };
  for (const SourceFrame& frame : std::exchange(group.stack, {})) {
    const Frames* frames = find_frame(frame);
    std::ranges::copy(frames != nullptr ? *frames : Frames{frame}, std::back_inserter(group.stack));
  }
  if (!group.creator) return;
  if (const Frames* frames = find_frame(*group.creator)) {
    const auto known = creators_.find({group.creator->name, group.creator->offset});
    // If the frame is std::thread's own and several places call it, it stays the creator.
    group.creator =
        (known != creators_.end() ? known->second : creator_in(*frames)).value_or(frames->back());
  }
}

std::string Renames::rename_thread_dump(std::string_view file) const {
  std::string result;
  while (!file.empty()) {
    const std::string_view text = take_thread_group(file);
    ThreadGroup group = decode_thread_group(text);
    const bool is_own = encode_thread_group(group) == text;  // what someone edited stays as it is
    rename(group);
    result.append(is_own ? encode_thread_group(group) : text).append(file.empty() ? "" : "\n");
  }
  return result;
}

void Renames::rename(manifest::Finding& finding) const {
  if (finding.has_crash()) return rename_crash(finding, std::bind_front(&Renames::renamed, this));
  for (manifest::Finding::Evidence& evidence : *finding.mutable_evidence()) {
    const StackLines old{evidence};
    if (old.empty()) continue;
    StackLines stack;
    // New names can show the site to be plumbing. Then it moves to the next frame that is not.
    std::optional<std::size_t> site;
    for (std::size_t index = 0; index < old.size(); ++index) {
      const Frames frames = renamed(old[index]);
      const bool is_new = frames.front().name != old[index];
      for (const SourceFrame& frame : frames) {
        const bool is_own = !(is_new ? is_plumbing(function_of(frame)) : old.is_plumbing(index));
        if (!site && is_own && index >= old.site()) site = stack.size();
        stack.push_back(lines_of({&frame, 1}).front());
      }
    }
    stack.set_site(site.value_or(0));
    evidence.mutable_stack()->Assign(stack.begin(), stack.end());
    evidence.set_site(static_cast<std::uint32_t>(stack.site()));
    const auto draw_again = [&](auto& message) {
      if (module_of_unnamed(message.sentence().function())) set_function(message, site_of(stack));
    };
    draw_again(evidence);
    if (&evidence == &finding.evidence(0)) draw_again(finding);
  }
}

}  // namespace profpack
