#include "agent/encoding/profile_encoder.h"

#include <fmt/format.h>

#include <map>
#include <unordered_map>

#include "agent/formats/gzip.h"
#include "agent/formats/profile_totals.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::uint64_t kMadeUpSpacing = 16;

std::string_view name_of(StackRoot root) {
  switch (root) {
    case StackRoot::kFirstFrame: break;
    case StackRoot::kTruncated: return "[truncated]";
    case StackRoot::kLost: return "[lost]";
    case StackRoot::kHandoff: return "[handoff]";
    case StackRoot::kSharedLock: return "[lock shared between processes]";
    case StackRoot::kKernel: return "[kernel]";
    case StackRoot::kUnsampled: return "[unsampled]";
    case StackRoot::kAllocatorRounding: return "[allocator rounding]";
    case StackRoot::kProcessStart: return "[process start]";
    case StackRoot::kUnknownCreator: return "[unknown creator]";
    case StackRoot::kUnknownHolder: return "[unknown holder]";
    case StackRoot::kProbe: return "[profpack probe]";
    case StackRoot::kNoStack: return "[no stack]";
    case StackRoot::kCopiedAfterFork: return "[copied after fork]";
  }
  return {};
}

std::string unnamed_frame(const Frame& frame) {
  const Module& module = *frame.module;
  if (module.kind == Module::Kind::kKernel) return module.path;
  return fmt::format("{}+{:#x}", file_name_of(module.path), frame.address - module.bias);
}

bool is_program(const Module& module) {
  const std::string_view name = file_name_of(module.path);
  return module.kind == Module::Kind::kFile && !name.starts_with('[') && !name.ends_with(".so") &&
         name.find(".so.") == std::string_view::npos;
}

class Encoder {
 public:
  Encoder(const RawProfile& raw, Symbolizer& symbolizer)
      : builder_(raw.shape), symbolizer_(symbolizer) {
    add_program_first(raw);
    for (const RawSample& sample : raw.samples) add(sample);
    for (const Obstacle& gap : raw.gaps) builder_.add_comment("partial: " + gap.reason);
  }

  EncodedProfile finish() && {
    return {std::move(builder_).pack(), std::move(offsets_), rooted_.value(), named_.value(),
            inferred_.value()};
  }

 private:
  struct Location {
    std::uint64_t id = 0;
    bool is_named = false;
  };

  // pprof takes the first mapping for the program.
  void add_program_first(const RawProfile& raw) {
    for (const RawSample& sample : raw.samples) {
      for (const Frame& frame : sample.stack.frames) {
        if (!is_program(*frame.module)) continue;
        mapping_of(*frame.module);
        return;
      }
    }
  }

  void add(const RawSample& sample) {
    if (std::ranges::all_of(sample.values, [](std::int64_t value) { return value == 0; })) return;
    const auto weight = static_cast<double>(sample.values.front());
    const StackRoot root = sample.stack.root;
    std::vector<std::uint64_t> locations;
    locations.reserve(sample.stack.frames.size() + 1);
    for (const Frame& frame : sample.stack.frames) {
      if (frame.module->kind == Module::Kind::kProbe) continue;
      Location& location = locations_[frame];
      if (location.id == 0) location = {add_location(frame), has_name(frame)};
      locations.push_back(location.id);
      named_.add(weight, location.is_named ? 1 : 0);
    }
    if (root != StackRoot::kFirstFrame) locations.push_back(location_of(root));
    if (root == StackRoot::kFirstFrame || root == StackRoot::kTruncated) {
      rooted_.add(weight, root == StackRoot::kFirstFrame ? 1 : 0);
      inferred_.add(weight, sample.stack.is_inferred ? 1 : 0);
    }
    builder_.add_sample(locations, sample.values, labels_of(sample));
  }

  bool has_name(const Frame& frame) {
    const std::vector<SourceFrame>& names = symbolizer_.name(frame);
    return !names.empty() && !is_mangled(names.back().name);
  }

  std::uint64_t mapping_of(const Module& module) {
    std::uint64_t& id = mappings_[&module];
    if (id == 0) {
      id = builder_.add_mapping(
          {module.path, module.build_id, module.start, module.end, module.file_offset});
    }
    return id;
  }

  std::uint64_t add_location(const Frame& frame) {
    const Module& module = *frame.module;
    const std::vector<SourceFrame>& names = symbolizer_.name(frame);
    if (module.kind == Module::Kind::kKernel) {
      return kernel_location(module, names.empty() ? unnamed_frame(frame) : names.back().name);
    }
    std::vector<ProfileBuilder::Line> lines;
    lines.reserve(names.size());
    for (const SourceFrame& source : names) {
      lines.push_back({source.name, source.system_name, source.file, source.line});
    }
    const std::string unnamed = unnamed_frame(frame);
    if (lines.empty()) lines.push_back({unnamed, unnamed});
    offsets_.push_back(names.empty() ? -1 : static_cast<std::int64_t>(names.back().offset));
    return builder_.add_location(mapping_of(module), frame.address, lines);
  }

  // A kernel address would help an attacker, so each function gets a stand-in made from its name.
  std::uint64_t kernel_location(const Module& kernel, const std::string& name) {
    constexpr std::uint64_t kPastUserSpace = std::uint64_t{1} << unwind::kUserAddressBits;
    return stand_in(mapping_of(kernel),
                    kPastUserSpace + std::hash<std::string>{}(name) % kPastUserSpace, name);
  }

  std::uint64_t location_of(StackRoot root) {
    return stand_in(0, kMadeUpSpacing * static_cast<std::uint64_t>(root), name_of(root));
  }

  // Scrapers tell stacks apart by their addresses, so every frame needs one of its own.
  std::uint64_t stand_in(std::uint64_t mapping, std::uint64_t address, std::string_view name) {
    std::uint64_t& id = stand_ins_[address];
    if (id != 0) return id;
    offsets_.push_back(-1);
    return id = builder_.add_location(mapping, address,
                                      std::array{ProfileBuilder::Line{name, name}});
  }

  ProfileBuilder builder_;
  Symbolizer& symbolizer_;
  std::map<const Module*, std::uint64_t> mappings_;
  std::unordered_map<Frame, Location> locations_;
  std::map<std::uint64_t, std::uint64_t> stand_ins_;
  std::vector<std::int64_t> offsets_;
  Share rooted_;
  Share named_;
  Share inferred_;
};

}  // namespace

EncodedProfile encode_profile(const RawProfile& raw, Symbolizer& symbolizer) {
  return Encoder{raw, symbolizer}.finish();
}

std::vector<SourceFrame> readable_frames(const Stack& stack, Symbolizer& symbolizer) {
  std::vector<SourceFrame> frames;
  for (const Frame& frame : stack.frames) {
    if (frame.module->kind == Module::Kind::kProbe) continue;
    const std::vector<SourceFrame>& names = symbolizer.name(frame);
    const std::size_t first = frames.size();
    frames.insert(frames.end(), names.begin(), names.end());
    if (names.empty()) frames.push_back({unnamed_frame(frame)});
    for (SourceFrame& added : std::span{frames}.subspan(first)) {
      added.module = file_name_of(frame.module->path);
    }
  }
  if (stack.root != StackRoot::kFirstFrame) frames.push_back({std::string{name_of(stack.root)}});
  for (SourceFrame& frame : frames) {
    frame.name = printable(frame.name);
    frame.file = printable(frame.file);
  }
  return frames;
}

std::string_view made_up_frame_at(std::uint64_t address) {
  const std::uint64_t number = address / kMadeUpSpacing;
  return number <= UINT8_MAX ? name_of(static_cast<StackRoot>(number)) : std::string_view{};
}

std::string profile_file(const RawProfile& raw, SymbolCache& symbols) {
  Symbolizer symbolizer{symbols};
  return gzip(raw.trace ? encode_trace(*raw.trace, symbolizer)
                        : encode_profile(raw, symbolizer).message.serialized());
}

}  // namespace profpack
