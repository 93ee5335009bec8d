#include "collectors/link/probe_region.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <system_error>

#include "collectors/link/probe_obstacles.h"
#include "collectors/linux/rights.h"

namespace profpack {
namespace {

using region::Control;
using region::Header;
using region::Rates;

bool is_region_path(std::string_view path) {
  return without_deleted_suffix(path) == fmt::format("/memfd:{}", region::kFileName);
}

// Where a seccomp filter forbids a memfd, the region is shared anonymous memory.
bool may_be_region(const Mapping& mapping) {
  return is_region_path(mapping.path) || (mapping.is_writable && mapping.path == "/dev/zero" &&
                                          (mapping.end - mapping.start) % region::kChunkBytes == 0);
}

std::shared_ptr<const ProbeRegion> open_by_descriptor(const Process& process, ino_t inode) {
  const std::string folder = process.path_of("fd");
  std::vector<int> descriptors = list_numbers_at(process.folder(), folder);
  // The probe's descriptor is near 1024, and a server may have a hundred thousand others.
  std::ranges::sort(descriptors, {}, [](int fd) { return std::abs(fd - 1024); });
  for (const int fd : descriptors) {
    const std::string link = fmt::format("{}/{}", folder, fd);
    if (!is_region_path(read_link_at(process.folder(), link).value_or(""))) continue;
    UniqueFd file = reopen_regular(open_at(process.folder(), link, O_PATH), O_RDWR);
    const bool has_room = share::may_keep(file, share::kRemains);
    auto found = ProbeRegion::from_file(std::move(file));
    if (!found || found->identity() != inode) continue;
    if (has_room) return found;
    return std::make_shared<const ProbeRegion>(UniqueFd{}, process.shared_from_this(), inode, fd);
  }
  return nullptr;
}

std::shared_ptr<const ProbeRegion> open_by_memory(const ProcessView& process, ino_t inode) {
  auto memory = process.open_memory(ProcessView::Access::kReadWrite);
  if (!memory && process.mappings().empty()) {
    throw Unavailable{"the process ended before its probe was read", "capture it while it runs"};
  }
  if (!memory) {
    throw Unavailable{
        "the program closed the probe's descriptor or forbade making one, and its memory may not "
        "be read",
        Rights::own().remedy_to_trace()};
  }
  if (!memory->may_stay_open()) memory = nullptr;
  return std::make_shared<const ProbeRegion>(UniqueFd{}, process.shared_from_this(), inode, -1,
                                             std::move(memory));
}

std::vector<Mapping> inspectable_mappings(const Process& process) {
  if (!process.open_file("maps", O_RDONLY)) throw Unavailable{not_inspectable()};
  return process.mappings();
}

// A descriptor outlives the process, so it is preferred to reading memory. Only root may open an
// anonymous region as a file.
std::shared_ptr<const ProbeRegion> open_as_file(const Process& process, const Mapping& mapping) {
  if (is_region_path(mapping.path)) return open_by_descriptor(process, mapping.inode);
  const std::string link = fmt::format("map_files/{:x}-{:x}", mapping.start, mapping.end);
  return ProbeRegion::from_file(reopen_regular(open_at(process.folder(), link, O_PATH), O_RDWR));
}

// Reading the program is slow, so one that has the usual libc is taken to be fit for the probe.
bool maps_usual_libc(std::span<const Mapping> mappings) {
  return std::ranges::any_of(mappings, [](const Mapping& mapping) {
    return file_name_of(mapping.path) == "libc.so.6" && mapping.start > UINT32_MAX;
  });
}

Obstacle why_no_region(const Process& process, std::span<const Mapping> mappings) {
  const bool is_loaded = maps_probe(mappings);
  if (!is_loaded && maps_usual_libc(mappings)) return no_probe();
  const UniqueFd program = reopen_regular(process.open_file("exe", O_PATH), O_RDONLY);
  if (auto unfit = why_unfit_for_probe(program, *FileRoot::of(&process))) return *unfit;
  if (!is_loaded) return no_probe();
  return {"the probe is loaded but could not make its region, or stands back from a sanitizer",
          "run it without a sanitizer, and leave it 1 MiB under its limit on address space"};
}

}  // namespace

Obstacle no_probe() {
  return {"no probe in this process",
          "start it with: profpack run --exec -- COMMAND; or, with no restart, use --inject"};
}

Obstacle not_inspectable() {
  return {"no permission to inspect this process", Rights::own().remedy_to_inspect()};
}

Obstacle own_malloc() {
  return {"the program has a malloc of its own, which the probe cannot see",
          "link its allocator as a shared library, and preload the probe ahead of it"};
}

bool maps_probe(std::span<const Mapping> mappings) {
  return std::ranges::any_of(mappings, [](const Mapping& mapping) {
    return file_name_of(mapping.path) == region::kProbeLibrary;
  });
}

std::shared_ptr<const ProbeRegion> ProbeRegion::find(const Process& process) {
  const auto mappings = inspectable_mappings(process);
  auto found = find_among(process, mappings);
  if (!found) throw Unavailable{why_no_region(process, mappings)};
  if (const auto lease = found->injection(); lease && lease->has_lapsed(unix_ns())) {
    throw Unavailable{"its injected probe is idle", "capture with --inject, which wakes it"};
  }
  return found;
}

std::shared_ptr<const ProbeRegion> ProbeRegion::find_if_any(const Process& process) {
  return find_among(process, inspectable_mappings(process));
}

std::shared_ptr<const ProbeRegion> ProbeRegion::find_among(const ProcessView& process,
                                                           std::span<const Mapping> mappings) {
  std::vector<Mapping> starts;
  for (const Mapping& mapping : mappings) {
    if (mapping.file_offset == 0 && may_be_region(mapping)) starts.push_back(mapping);
  }
  // Anonymous mappings may be the program's own data, so read them only if the probe is loaded.
  const auto nameless = std::ranges::partition(starts, is_region_path, &Mapping::path);
  if (!maps_probe(mappings)) starts.erase(nameless.begin(), nameless.end());

  const auto* live = dynamic_cast<const Process*>(&process);
  bool has_inherited_region = false;
  for (const Mapping& mapping : starts) {
    auto found = live != nullptr ? open_as_file(*live, mapping) : nullptr;
    if (!found) found = open_by_memory(process, mapping.inode);
    if (!is_region_path(mapping.path) && found->read<std::uint64_t>(0) != region::kMagic) continue;
    if (found->header().pid == process.inner_id(process.pid()).value_or(0)) return found;
    has_inherited_region = true;
  }
  if (!has_inherited_region) return nullptr;
  throw Unavailable{
      "this child runs unprofiled: it was made by a raw clone, or under a seccomp filter that "
      "its parent added",
      "have it exec, which starts the probe afresh"};
}

std::shared_ptr<const ProbeRegion> ProbeRegion::from_file(UniqueFd file) {
  struct stat status{};
  // Only shared memory has seals, and reading one never blocks.
  if (!file || fstat(file.get(), &status) != 0 || fcntl(file.get(), F_GET_SEALS) <= 0) {
    return nullptr;
  }
  return std::make_shared<const ProbeRegion>(std::move(file), nullptr, status.st_ino);
}

std::shared_ptr<const ProbeRegion> ProbeRegion::within_share(
    std::shared_ptr<const ProbeRegion> region, const Process& process) {
  if (share::may_keep(region->file_, share::kRemains)) return region;
  try {
    if (auto found = open_by_descriptor(process, region->inode_)) return found;
    if (!process.has_ended()) return region;  // the process has closed its own descriptor
  } catch (const std::system_error&) {
    return region;  // there are too few descriptors even to look
  }
  return std::make_shared<const ProbeRegion>(UniqueFd{}, process.shared_from_this(), region->inode_,
                                             0);
}

UniqueFd ProbeRegion::open_target_fd() const {
  const auto& process = dynamic_cast<const Process&>(*process_);
  // The program may have reused the descriptor's number for another file.
  const UniqueFd place = process.open_file(fmt::format("fd/{}", target_fd_), O_PATH);
  const auto path = read_link_at(AT_FDCWD, fmt::format("/proc/self/fd/{}", place.get()));
  struct stat status{};
  const bool is_same = is_region_path(path.value_or("")) && fstat(place.get(), &status) == 0 &&
                       status.st_ino == inode_;
  return is_same ? reopen_regular(place, O_RDWR) : UniqueFd{};
}

template <typename Transfer>
bool ProbeRegion::for_each_piece(std::uint64_t offset, std::size_t size, Transfer transfer) const {
  const auto reopened = memory_ ? nullptr : process_->open_memory(ProcessView::Access::kReadWrite);
  const Memory* memory = memory_ ? memory_.get() : reopened.get();
  if (memory == nullptr) return false;
  const auto mappings = process_->mappings();
  for (std::size_t done = 0; done < size;) {
    const std::uint64_t at = offset + done;
    const auto piece = std::ranges::find_if(mappings, [&](const Mapping& mapping) {
      return mapping.inode == inode_ && may_be_region(mapping) &&
             at - mapping.file_offset < mapping.end - mapping.start;
    });
    if (piece == mappings.end()) return false;
    const std::uint64_t address = piece->start + at - piece->file_offset;
    const std::size_t count = std::min(size - done, piece->end - address);
    if (!transfer(*memory, address, done, count)) return false;
    done += count;
  }
  return true;
}

bool ProbeRegion::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (!process_) return read_at(file_.get(), offset, out) == out.size();
  if (target_fd_ >= 0) return read_at(open_target_fd().get(), offset, out) == out.size();
  return for_each_piece(offset, out.size(), [&](auto& memory, auto at, auto done, auto count) {
    return memory.read(at, out.subspan(done, count)) == count;
  });
}

bool ProbeRegion::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  if (!process_) return write_at(file_.get(), offset, bytes);
  if (target_fd_ >= 0) return write_at(open_target_fd().get(), offset, bytes);
  return for_each_piece(offset, bytes.size(), [&](auto& memory, auto at, auto done, auto count) {
    return memory.write(at, bytes.subspan(done, count));
  });
}

Header ProbeRegion::header() const {
  const auto header = read<Header>(0);
  if (!header && target_fd_ >= 0) {
    throw Unavailable{"profpack had no descriptor to spare for the probe's figures, and lost them",
                      "raise the hard limit of ulimit -n"};
  }
  if (!header && process_ && process_->mappings().empty()) {
    throw Unavailable{
        "the probe's figures ended with the process: it closed the probe's descriptor, or a "
        "seccomp filter forbade making one",
        "have it leave that descriptor open, and allow it memfd_create"};
  }
  if (!header || header->magic != region::kMagic) {
    throw Unavailable{"the probe's region is gone or damaged", "restart the process"};
  }
  if (header->version != region::kVersion) {
    throw Unavailable{fmt::format("the probe's region has the unknown version {}", header->version),
                      "use a profpack at least as new as the probe"};
  }
  return *header;
}

std::optional<region::Injection> ProbeRegion::injection() const {
  const region::Offset offset = header().injection;
  return offset != 0 ? read<region::Injection>(offset) : std::nullopt;
}

void ProbeRegion::set_rates(const Rates& rates) const {
  Control control = header().control;
  control.set_rates(rates);
  static_assert(offsetof(Control, timer) == 3 * sizeof(Rates));
  if (!write(offsetof(Header, control), bytes_of(control).first(offsetof(Control, timer)))) {
    throw_errno("cannot set the probe's rates");
  }
}

}  // namespace profpack
