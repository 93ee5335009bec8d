#include "agent/capture/core_contents.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "agent/capture/attachments.h"
#include "agent/capture/capture_contents.h"
#include "agent/encoding/profile_encoder.h"
#include "agent/findings/live_findings.h"
#include "agent/privacy/anonymize.h"
#include "agent/privacy/masking.h"
#include "collectors/core/core_file.h"
#include "collectors/profiles/goroutine.h"

namespace profpack {
namespace {

constexpr auto kProfile = "goroutine";
constexpr Duration kSystemdPatience = 5s;

SystemFacts examine(const std::shared_ptr<const CoreFile>& core, ModuleCatalog& catalog,
                    bool with_data) {
  const AddressSpace space{catalog, {core, core->root()}};
  SystemFacts seen;
  std::vector<DumpedThread> threads;
  if (const auto fault = core->fault()) {
    Crash& crash =
        seen.crashes.emplace_back(examine_crash(core, space, core->label(), *fault, with_data));
    crash.time = core->time();
    threads = crash.threads;
  } else {
    StackWalker walker;
    ViewReader reader{core, space, walker};
    reader.refresh();
    threads = reader.read_threads(core->label());
  }
  // One moment cannot show that a lock has been held for long.
  seen.stalls = stalls_in(threads);
  std::erase_if(seen.stalls, [](const Stall& stall) { return stall.kind == Stall::Kind::kHeld; });
  seen.threads = std::make_shared<const std::vector<DumpedThread>>(std::move(threads));
  return seen;
}

RawProfile profile_of(const CoreFile& core, const std::vector<DumpedThread>& threads) {
  RawProfile profile = thread_profile(threads, {});
  profile.source = "core";
  if (core.is_cut()) {
    add_gap(profile, {"the core is cut short", "get the whole file, or raise ulimit -c"});
  }
  for (const DumpedThread& thread : threads) {
    for (const Frame& frame : thread.stack.frames) {
      if (const auto doubt = core.doubt_about(frame.address)) add_gap(profile, *doubt);
    }
  }
  return profile;
}

void describe(const CoreFile& core, bool with_args, manifest::Process& process) {
  process.set_pid(core.pid());
  process.set_name(printable(core.label().name));
  process.set_ended(core.fault().has_value());
  if (const std::string path = core.executable(); !path.empty()) {
    process.set_executable(printable(path));
  }
  process.set_threads(core.thread_count());
  if (!with_args) return;
  const std::vector<std::string_view> words = words_of(core.command());
  for (const std::string& word : masked_arguments({words.begin(), words.end()})) {
    process.add_args(printable(word));
  }
}

Contents contents_at(std::chrono::system_clock::time_point time, const Request& request) {
  Contents contents{new_manifest(time, request.tags)};
  contents.manifest.set_end(contents.manifest.start());
  return contents;
}

// `account` says where the core is.
Contents contents_of(const std::shared_ptr<const CoreFile>& core, const Request& request,
                     const std::string& account) {
  ModuleCatalog catalog;
  SystemFacts seen = examine(core, catalog, request.with_data);
  for (Crash& crash : seen.crashes) crash.core = account;

  Contents contents = contents_at(core->time(), request);
  manifest::Manifest& manifest = contents.manifest;
  describe(*core, request.with_args, *manifest.add_processes());
  manifest.mutable_system();  // a core tells nothing of its host, but it was checked for faults

  SymbolCache symbols;
  Symbolizer symbolizer{symbols};
  const RawProfile threads = profile_of(*core, *seen.threads);
  add_outcome(contents, {.name = kProfile, .profile = threads, .end = core->time()}, symbolizer);
  contents.files.push_back({kThreadsPath, thread_dump_text(threads, symbolizer), core->time()});
  const RuleContext context{
      .root = core->label(), .seen = seen, .symbolizer = symbolizer, .manifest = manifest};
  find_crashes(context);
  find_stalled_locks(context);
  sort_findings(manifest);
  for (const std::string& note : symbolizer.notes()) manifest.add_notes(printable(note));
  return contents;
}

Contents without_core(const ProcessLabel& label, const Request& request, const Obstacle& why) {
  Contents contents = contents_at(std::chrono::system_clock::now(), request);
  manifest::Process& process = *contents.manifest.add_processes();
  process.set_pid(label.pid);
  process.set_name(printable(label.name));
  process.set_ended(true);
  contents.manifest.add_notes(printable(
      fmt::format("there are no stacks: it had no probe, and {}; {}", why.reason, why.remedy)));
  return contents;
}

// With an unknown status, only a core can tell.
bool may_have_dumped(const manifest::Death& death) {
  constexpr std::array kSignals{"SIGSEGV", "SIGBUS", "SIGILL",  "SIGFPE",  "SIGABRT",
                                "SIGTRAP", "SIGSYS", "SIGQUIT", "SIGXCPU", "SIGXFSZ"};
  return death.has_signal() ? std::ranges::count(kSignals, death.signal()) > 0
                            : !death.has_exit_status();
}

Contents from_core_if_any(const ProcessLabel& label, const CoreLocator& locator,
                          const manifest::Death& death, const Request& request) {
  if (!may_have_dumped(death)) {
    return without_core(label, request, {"such an end leaves no core", kRestartRemedy});
  }
  CoreLocator::Core found = locator.find(death.has_signal() ? kSystemdPatience : 0s);
  if (!found.file) return without_core(label, request, {found.account, kRestartRemedy});
  try {
    Contents contents =
        contents_of(std::make_shared<const CoreFile>(std::move(found.file), locator.files()),
                    request, found.account);
    // The core has the pid from inside its namespace.
    contents.manifest.mutable_processes(0)->set_pid(label.pid);
    for (manifest::Finding& finding : *contents.manifest.mutable_findings()) {
      finding.set_pid(label.pid);
    }
    return contents;
  } catch (const std::runtime_error& error) {
    return without_core(label, request, {found.account, error.what()});
  }
}

UniqueFd open_core(const std::string& path) {
  UniqueFd file = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) {
    throw std::runtime_error{error_text(errno) + "; check the path and its permissions"};
  }
  if (!S_ISREG(status.st_mode)) {
    throw std::runtime_error{"it is no regular file; save the core to one first"};
  }
  return file;
}

}  // namespace

Contents contents_of_core(const std::string& path, const std::optional<std::string>& sysroot,
                          const Request& request) {
  UniqueFd root = open_at(AT_FDCWD, sysroot.value_or("/"), O_PATH | O_DIRECTORY);
  if (!root) {
    throw BadInput{
        fmt::format("--sysroot: {}: {}; give a folder", sysroot.value_or("/"), error_text(errno))};
  }
  const auto files = std::make_shared<const FileRoot>(std::move(root), "", FileRoot::Owner{});
  std::shared_ptr<const CoreFile> core;
  try {
    core = std::make_shared<const CoreFile>(open_core(path), files);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{fmt::format("cannot read {}: {}", path, error.what())};
  }
  Contents contents = contents_of(core, request, "");
  contents.manifest.mutable_cause()->set_text(
      printable(fmt::format("the core file {}", file_name_of(path))));
  if (sysroot) contents.manifest.clear_host();  // it is probably another one's
  attach(contents, request.attachments);
  if (request.anonymizes) anonymize(contents, {});
  return contents;
}

Contents contents_of_death(const ProcessTree& tree, const CoreLocator& locator,
                           const manifest::Death& death, const Request& request) {
  Contents contents = from_core_if_any(tree.root().label(), locator, death, request);
  *contents.manifest.mutable_death() = death;
  attach(contents, request.attachments);
  if (request.anonymizes) anonymize(contents, identities_of(tree));
  return contents;
}

void add_core(Contents& last, const ProcessTree& tree, const CoreLocator& locator,
              const manifest::Death& death, const Request& request) {
  if (!may_have_dumped(death)) return;
  Contents core = contents_of_death(tree, locator, death, request);
  if (core.profiles.empty()) return;
  last.manifest.mutable_findings()->MergeFrom(core.manifest.findings());
  sort_findings(last.manifest);
  // Without a crash, the last bundle has no threads of its own.
  auto& entries = *last.manifest.mutable_profiles();
  *entries.Add() = core.manifest.profiles(0);
  std::rotate(entries.begin(), entries.end() - 1, entries.end());
  last.profiles.merge(core.profiles);
  last.files.insert(last.files.begin(), std::move(core.files.front()));
}

}  // namespace profpack
