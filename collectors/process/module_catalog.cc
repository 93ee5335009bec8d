#include "module_catalog.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>

#include "region_layout.h"

namespace profpack {
namespace {

constexpr std::string_view kVdso = "[vdso]";
constexpr std::string_view kVdsoSoname = "linux-vdso.so.1";
constexpr std::uint64_t kMaxCopiedBytes = std::uint64_t{256} << 20;

bool is_mapped_file(const UniqueFd& file, const Mapping& mapping) {
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return false;
  if (status.st_dev == mapping.device && status.st_ino == mapping.inode) return true;

  // On overlayfs and btrfs, stat and maps give a file different numbers. Compare like with like.
  void* view = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (view == MAP_FAILED) return false;
  const auto ours = parse_maps(read_file_at(AT_FDCWD, "/proc/self/maps").value_or(""));
  munmap(view, 1);
  return std::ranges::any_of(ours, [&](const Mapping& own) {
    return own.start == reinterpret_cast<std::uint64_t>(view) && own.device == mapping.device &&
           own.inode == mapping.inode;
  });
}

// Rebuilds a file from its read-only mappings. That gives unwind tables and the build ID, and the
// whole of the vdso.
UniqueFd copy_from_memory(const Process& process, const Mapping& code) {
  const UniqueFd memory = process.open_file("mem", O_RDONLY);
  UniqueFd copy{memfd_create("profpack-image", MFD_CLOEXEC)};
  if (!memory || !copy) return {};
  std::vector<std::byte> page(1 << 16);
  for (const Mapping& part : process.mappings()) {
    if (part.device != code.device || part.inode != code.inode || part.path != code.path ||
        part.is_writable || part.file_offset + (part.end - part.start) > kMaxCopiedBytes) {
      continue;
    }
    for (std::uint64_t at = part.start; at < part.end; at += page.size()) {
      const std::size_t count =
          read_at(memory.get(), at, std::span{page}.first(std::min(page.size(), part.end - at)));
      const auto offset = static_cast<off_t>(part.file_offset + at - part.start);
      if (pwrite(copy.get(), page.data(), count, offset) < 0) return {};
    }
  }
  return copy;
}

// Every 64-bit process has the same vdso, and the agent may always read its own.
UniqueFd copy_vdso() {
  const auto self = Process::open(getpid());
  return self ? copy_from_memory(*self, {.path = std::string{kVdso}}) : UniqueFd{};
}

UniqueFd open_mapped_file(const FileOrigin& origin, const Mapping& mapping) {
  if (mapping.path == kVdso) return copy_vdso();
  const auto is_right = [&](const UniqueFd& file) { return is_mapped_file(file, mapping); };
  if (UniqueFd file = origin.root->find(mapping.path, is_right)) return file;
  if (!origin.process) return {};
  // The file was deleted or replaced. map_files needs privilege; exe does not.
  for (const std::string& link :
       {fmt::format("map_files/{:x}-{:x}", mapping.start, mapping.end), std::string{"exe"}}) {
    UniqueFd file = reopen_regular(origin.process->open_file(link, O_PATH), O_RDONLY);
    if (is_right(file)) return file;
  }
  return copy_from_memory(*origin.process, mapping);
}

Module::Kind kind_of(std::string_view path) {
  return file_name_of(path) == region::kProbeLibrary ? Module::Kind::kProbe : Module::Kind::kFile;
}

}  // namespace

FileOrigin FileOrigin::of(std::shared_ptr<const Process> process) {
  auto root = FileRoot::of(process.get());
  return {std::move(process), std::move(root)};
}

const Module& ModuleCatalog::of_mapping(const FileOrigin& origin, const Mapping& mapping) {
  if (mapping.inode == 0 && mapping.path != kVdso) return generated_code(origin);
  Module module{.kind = kind_of(mapping.path),
                .path = mapping.path,
                .start = mapping.start,
                .end = mapping.end,
                .file_offset = mapping.file_offset,
                .bias = mapping.start - mapping.file_offset};
  auto image = image_of(origin, mapping);
  if (const auto bias = image ? image->bias_of(mapping) : std::nullopt) {
    module.bias = *bias;
    module.build_id = image->build_id();
    module.image = std::move(image);
  }
  return intern(std::move(module));
}

const Module& ModuleCatalog::of_record(const FileOrigin& origin, Module module,
                                       std::chrono::system_clock::time_point loaded_after) {
  if (module.path == kVdsoSoname) {
    module.path = kVdso;
    image_of(origin, {.path = module.path});
  }
  module.kind = kind_of(module.path);
  module.image = image_with(module.build_id);
  if (module.image) return intern(std::move(module));

  struct stat status{};
  UniqueFd file = origin.root->find(module.path, [&](const UniqueFd& candidate) {
    if (fstat(candidate.get(), &status) != 0 || Image::build_id_of(candidate) != module.build_id) {
      return false;
    }
    const Duration changed = status.st_ctim.tv_sec * 1s + status.st_ctim.tv_nsec * 1ns;
    return !module.build_id.empty() || changed < loaded_after.time_since_epoch();
  });
  if (file) {
    const FileId id{status.st_dev, status.st_ino};
    module.image = remember(id, Image::load(std::move(file), origin.root));
  }
  return intern(std::move(module));
}

const Module& ModuleCatalog::kernel() {
  return intern({.kind = Module::Kind::kKernel, .path = "[kernel.kallsyms]"});
}

const Module& ModuleCatalog::generated_code(const FileOrigin& origin) {
  const bool has_own_files = origin.process && origin.process->pid() == origin.root->owner().pid;
  return intern({.kind = Module::Kind::kGenerated,
                 .path = "[generated]",
                 .files = has_own_files ? origin.root : nullptr});
}

std::shared_ptr<const Image> ModuleCatalog::image_of(const FileOrigin& origin,
                                                     const Mapping& mapping) {
  const FileId id{mapping.device, mapping.inode};
  std::shared_ptr<const Image> known;
  {
    const std::scoped_lock lock{mutex_};
    known = by_file_[id];
  }
  if (known && known->is_intact()) return known;
  return remember(id, Image::load(open_mapped_file(origin, mapping), origin.root));
}

std::shared_ptr<const Image> ModuleCatalog::image_with(const std::string& build_id) {
  std::shared_ptr<const Image> known;
  if (!build_id.empty()) {
    const std::scoped_lock lock{mutex_};
    known = by_build_id_[build_id];
  }
  return known && known->is_intact() ? known : nullptr;
}

std::shared_ptr<const Image> ModuleCatalog::remember(FileId id,
                                                     std::shared_ptr<const Image> image) {
  if (!image) return nullptr;
  const std::scoped_lock lock{mutex_};
  by_file_[id] = image;
  by_build_id_[image->build_id()] = image;
  return image;
}

const Module& ModuleCatalog::intern(Module module) {
  const std::scoped_lock lock{mutex_};
  return *modules_.insert(std::move(module)).first;
}

}  // namespace profpack
