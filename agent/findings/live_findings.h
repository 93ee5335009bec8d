// What a capture concludes from the live process. docs/findings.md gives each finding's rule.
#pragma once

#include "agent/findings/finding.h"
#include "agent/formats/tar_file.h"
#include "collectors/profiles/outcome.h"
#include "collectors/symbols/symbolizer.h"
#include "collectors/system/memory_map.h"
#include "collectors/system/system_facts.h"

namespace profpack {

// What a rule reads, and where it writes.
struct RuleContext {
  std::span<const Outcome> outcomes;
  ProcessLabel root;
  std::uint32_t stops;  // that profpack itself made
  const SystemFacts& seen;
  Symbolizer& symbolizer;
  manifest::Manifest& manifest;

  // Its text names the process too, where there is more than one.
  manifest::Finding& report(std::string_view kind, Severity severity, const ProcessLabel& process,
                            std::string_view text) const;

  [[nodiscard]] StackLines lines(const Stack& stack) const;
};

// 812 "worker"
std::string name_of(const ThreadLabel& thread);

// As evidence: where most of a process's threads are, and what its descriptors are.
void show_threads(const RuleContext& context, const ProcessLabel& process,
                  manifest::Finding& finding);
void show_descriptors(const RuleContext& context, const ProcessLabel& process,
                      manifest::Finding& finding);

void add_live_findings(const RuleContext& context);

void find_crashes(const RuleContext& context);
void find_stalled_locks(const RuleContext& context);
void find_immobile_threads(const RuleContext& context);
void find_spinning_threads(const RuleContext& context);
void find_growth(const RuleContext& context);
void find_heap_growth(const RuleContext& context);
void find_resident_growth(const RuleContext& context);  // after the heap's, which it may add to
void find_fragmentation(const RuleContext& context);
void find_near_limits(const RuleContext& context);
void find_socket_trouble(const RuleContext& context);
void find_full_file_systems(const RuleContext& context);
void find_changed_code(const RuleContext& context);
void find_waits(const RuleContext& context);

// Of one process's live heap, in the window. The profile must have a baseline.
double heap_growth_per_second(const RawProfile& heap, pid_t pid);

// Where the resident memory of these processes is. The parts add up to the kernel's count, less
// the repeats of shared pages, and whatever cannot be told is "unexplained".
manifest::Memory split_memory(std::span<const MemoryMap> maps, std::span<const Outcome> outcomes);

// For system/: one process's descriptors, and the room where the target writes.
std::string descriptor_table(const DescriptorSurvey& survey);
std::string file_system_table(std::span<const FileSystem> file_systems);

// The entries of system/, as plain text. One that would be empty is left out.
std::vector<ArchiveEntry> system_files(const SystemFacts& seen,
                                       std::chrono::system_clock::time_point time);

}  // namespace profpack
