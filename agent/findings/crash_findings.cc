// A process that died of a signal: where, why, and how often.
#include "agent/findings/crash_findings.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "agent/bundle/foreign_frames.h"
#include "agent/bundle/times.h"
#include "agent/findings/live_findings.h"
#include "agent/privacy/masking.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kLongestCycle = 16;
constexpr std::size_t kLeastRounds = 4;
constexpr std::string_view kBeforeCallee = ", in its call of ";

std::string name_of_signal(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

// "crash, 37 times on 12 hosts since Tuesday 2026-01-06 14:03 UTC, in "
std::string opening(const manifest::Crash& crash) {
  if (crash.count() <= 1) return "crash in ";
  const auto first = parse_stamp(crash.first());
  return fmt::format(
      "crash, {}{}{}, in ", counted(crash.count(), "time"),
      crash.hosts() > 1 ? " on " + counted(crash.hosts(), "host") : "",
      first ? fmt::format(" since {:%A %F %R} UTC", fmt::gmtime(first->time_since_epoch().count()))
            : "");
}

// The crashing stack, split where the program's own code begins.
struct Frames {
  StackLines runtime;  // only names
  StackLines own;
  std::string function;  // the first of `own`
  std::string callee;    // what that called, if anything

  // `offset` is for a frame with a name but no line, so that symbolize can find the line.
  void add(SourceFrame frame, std::string_view module = {}, std::string_view offset = {}) {
    if (own.empty() && kind_of({frame.name, frame.file, std::string{module}, frame.system_name}) >
                           CodeKind::kLibrary) {
      runtime.push_back(frame.name);
      return;
    }
    if (own.empty()) function = short_name(frame.name);
    if (own.empty() && !runtime.empty()) callee = short_name(runtime.back());
    frame.name += offset;
    own.push_back(lines_of({&frame, 1}).front());
  }

  [[nodiscard]] bool runtime_has(std::string_view part) const {
    return std::ranges::any_of(
        runtime, [&](const std::string& name) { return name.find(part) != std::string::npos; });
  }
};

Frames frames_of(const Stack& stack, Symbolizer& symbolizer) {
  Frames frames;
  for (const Frame& frame : stack.frames) {
    const bool is_named = !symbolizer.name(frame).empty();
    for (const SourceFrame& source :
         readable_frames({{frame}, StackRoot::kFirstFrame}, symbolizer)) {
      frames.add(source, file_name_of(frame.module->path),
                 is_named && source.file.empty() ? fmt::format("+{:#x}", source.offset) : "");
    }
  }
  if (frames.own.empty()) {
    frames.own = frames.runtime;
    frames.function = frames.own.empty() ? "an unknown place" : short_name(frames.own.front());
  }
  for (const SourceFrame& root : readable_frames({{}, stack.root}, symbolizer)) {
    frames.own.push_back(root.name);
  }
  return frames;
}

// Keeps one round of each recursion.
StackLines folded(std::span<const std::string> lines) {
  StackLines shown;
  while (!lines.empty()) {
    std::size_t length = 1;
    std::size_t rounds = 1;
    for (std::size_t cycle = 1; cycle <= std::min(kLongestCycle, lines.size()); ++cycle) {
      const std::size_t run =
          std::ranges::mismatch(lines.subspan(cycle), lines).in1 - lines.begin();
      if (run / cycle < kLeastRounds || run / cycle * cycle <= length * rounds) continue;
      length = cycle;
      rounds = run / cycle;
    }
    std::ranges::copy(lines.first(length), std::back_inserter(shown));
    lines = lines.subspan(length * rounds);
    if (rounds == 1) continue;
    // The walk has ended inside the recursion.
    const bool goes_on = !lines.empty() && lines.size() <= length && lines.back().starts_with('[');
    shown.push_back(fmt::format("[recursion: {} repeated {}{} times]", counted(length, "frame"),
                                goes_on ? "at least " : "", rounds));
    if (goes_on) break;
  }
  return shown;
}

std::string panic_at(const std::string& place) {
  // Rust's library turns a panic that cannot go on into a second one, whose place is its own.
  if (place.find("library/core/src/panicking.rs:") == std::string::npos) {
    return "a Rust panic at " + place;
  }
  return "a Rust panic that could not unwind, as in an extern \"C\" function or during another";
}

std::string what_happened(const Crash& crash, const Frames& frames) {
  const CrashMessage& message = crash.message;
  const std::string text =
      message.data.empty() ? "" : fmt::format(": \"{}\"", masked_value(message.data));
  if (!message.libc.empty()) return "libc aborted it: " + message.libc;
  // What a panic that was caught left on the stack can pass for one, unless the frames have names.
  const bool may_panic = frames.runtime_has("panic") || module_of_unnamed(frames.function);
  if (!message.panic_place.empty() && may_panic) return panic_at(message.panic_place) + text;
  if (frames.runtime_has("__cxa_pure_virtual")) return "a call of a pure virtual function";
  if (!message.exception_type.empty()) {
    const bool is_uncaught = frames.runtime_has("terminate") || frames.runtime_has("throw");
    return (is_uncaught ? "an uncaught exception, " : "it aborted while handling an exception, ") +
           message.exception_type + text;
  }
  if (frames.runtime_has("handle_alloc_error")) return "an allocation failed";
  if (frames.runtime_has("rust_panic")) return "a Rust panic";
  return frames.runtime_has("std::terminate") ? "it called std::terminate" : crash.cause;
}

std::string signal_text(const Fault& fault) {
  const bool has_address = (fault.signal == SIGSEGV || fault.signal == SIGBUS) && fault.code > 0 &&
                           fault.code != SI_KERNEL;
  return name_of_signal(fault.signal) +
         (has_address ? fmt::format(" at address {:#x}", fault.address) : "");
}

void report(const RuleContext& context, const Crash& crash) {
  const Frames frames = frames_of(crash.stack, context.symbolizer);
  manifest::Crash tally;
  tally.set_signature(crash.signature);
  tally.set_signal(name_of_signal(crash.fault.signal));
  tally.set_count(crash.count);
  tally.set_first(utc_text(crash.first_time.value_or(crash.time)));
  tally.set_last(utc_text(crash.time));

  manifest::Finding& finding =
      context.report("crash", Severity::kCritical, crash.process,
                     fmt::format("{}{}: {} ({})", opening(tally), kFunction,
                                 what_happened(crash, frames), signal_text(crash.fault)));
  *finding.mutable_crash() = tally;
  set_function(finding, frames.function);

  const auto thread = std::ranges::find(crash.threads, crash.fault.tid,
                                        [](const DumpedThread& one) { return one.label.tid; });
  std::string where = "thread " + (thread != crash.threads.end() ? name_of(thread->label)
                                                                 : std::to_string(crash.fault.tid));
  if (!frames.callee.empty()) where.append(kBeforeCallee).append(frames.callee);
  add_evidence(finding, where, folded(frames.own));
  if (crash.final_signal != 0) {
    add_evidence(finding, "the program's own handler ran, and the process then ended with " +
                              name_of_signal(crash.final_signal));
  }
  if (!crash.core.empty()) add_evidence(finding, crash.core);
}

}  // namespace

void find_crashes(const RuleContext& context) {
  for (const Crash& crash : context.seen.crashes) report(context, crash);
}

void rename_crash(manifest::Finding& finding, const FrameRenamer& rename) {
  if (finding.evidence().empty() || finding.evidence(0).stack().empty()) return;
  auto& lines = *finding.mutable_evidence(0)->mutable_stack();
  Frames frames;
  for (const std::string& line : lines) {
    for (const SourceFrame& frame : rename(line)) frames.add(frame);
  }
  if (frames.own.empty()) return;
  if (frames.own.front() != lines[0]) {
    set_function(finding, std::string{FrameLine{frames.function}.name});
  }
  if (!frames.callee.empty()) {
    std::string& where = *finding.mutable_evidence(0)->mutable_text();
    where.resize(std::min(where.rfind(kBeforeCallee), where.size()));
    where.append(kBeforeCallee).append(frames.callee);
  }
  lines.Assign(frames.own.begin(), frames.own.end());
}

void set_crash(manifest::Finding& finding, const manifest::Crash& crash) {
  *finding.mutable_crash() = crash;
  if (!finding.has_sentence()) return;
  finding.mutable_sentence()->set_before(opening(crash));
  set_function(finding, std::string{finding.sentence().function()});
}

}  // namespace profpack
