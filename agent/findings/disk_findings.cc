// The room on the file systems that the target writes to.
#include <fmt/format.h>

#include "agent/findings/live_findings.h"
#include "agent/report/stacks.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr double kFullShare = 0.98;

// 2% of a large disk is plenty, so there must be little left in absolute terms too.
struct Resource {
  std::string_view name;
  std::string_view unit;
  Use FileSystem::Room::* use;
  std::uint64_t little;
  std::uint64_t none;
};
constexpr Resource kSpace{"space", "bytes", &FileSystem::Room::bytes, 1 << 30, 1 << 20};
constexpr Resource kInodes{"inodes", "count", &FileSystem::Room::inodes, 10'000, 1};

std::uint64_t left_of(const Use& use) { return use.limit - std::min(use.used, use.limit); }

std::string left_text(const FileSystem::Room& room, const Resource& resource) {
  const Use& use = room.*resource.use;
  if (use.limit == 0) return "no limit";  // as btrfs has none on inodes
  return fmt::format("{} of {} free", value_text(static_cast<double>(left_of(use)), resource.unit),
                     value_text(static_cast<double>(use.limit), resource.unit));
}

std::string room_rows(const FileSystem::Room& room) {
  std::string rows;
  for (const Resource& resource : {kSpace, kInodes}) {
    rows += fmt::format("{:<24}{}\n", resource.name, left_text(room, resource));
  }
  return rows;
}

std::string name_of(const FileSystem& system) {
  return fmt::format(
      "the {} {}", system.type,
      system.mount_point.empty() ? "on device " + system.device : "at " + system.mount_point);
}

void check(const RuleContext& context, const FileSystem& system, const FileSystem::Room& room,
           const Resource& resource) {
  const Use& use = room.*resource.use;
  if (use.limit == 0 || use.share() < kFullShare || left_of(use) >= resource.little) return;
  const bool has_reserve =
      &resource == &kSpace && system.is_written_by_root && room.reserved_bytes >= resource.none;
  const bool is_out = left_of(use) < resource.none && !has_reserve;
  manifest::Finding& finding =
      context.report("disk_full", is_out ? Severity::kCritical : Severity::kWarning, system.label,
                     fmt::format("file system {}out of {}: {} has {}", is_out ? "" : "nearly ",
                                 resource.name, name_of(system), left_text(room, resource)));
  add_evidence(finding, fmt::format("fd {} is open for writing on it", system.descriptor));
  if (has_reserve) {
    add_evidence(finding, fmt::format("another {} is reserved, as a rule for root",
                                      about_size(static_cast<double>(room.reserved_bytes))));
  }
  if (system.open_deleted_files > 0) {
    add_evidence(finding, fmt::format("deleted files keep their room until they are closed; the "
                                      "target writes to {} there",
                                      system.open_deleted_files));
  }
}

}  // namespace

void find_full_file_systems(const RuleContext& context) {
  for (const FileSystem& system : context.seen.file_systems) {
    if (!system.room) continue;
    check(context, system, *system.room, kSpace);
    check(context, system, *system.room, kInodes);
  }
}

std::string file_system_table(std::span<const FileSystem> file_systems) {
  std::string text;
  for (const FileSystem& system : file_systems) {
    text += fmt::format("{}# {}, which pid {} writes to by fd {}\n", text.empty() ? "" : "\n",
                        printable(name_of(system)), system.label.pid, system.descriptor);
    text += system.room ? room_rows(*system.room) : "it did not answer in time\n";
  }
  return text;
}

}  // namespace profpack
