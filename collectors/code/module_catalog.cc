#include "collectors/code/module_catalog.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "collectors/region/region_layout.h"

namespace profpack {
namespace {

constexpr std::string_view kVdso = "[vdso]";
constexpr std::string_view kVdsoSoname = "linux-vdso.so.1";
constexpr std::uint64_t kMaxCopiedBytes = std::uint64_t{256} << 20;

// Rebuilds a file from its read-only mappings. That gives unwind tables and the build ID, and the
// whole of the vdso.
UniqueFd copy_from_memory(const ProcessView& process, const Mapping& code) {
  const auto memory = process.open_memory(ProcessView::Access::kRead);
  UniqueFd copy{memfd_create("profpack-image", MFD_CLOEXEC)};
  if (!memory || !copy) return {};
  const std::vector<Mapping> mappings = process.mappings();
  const auto is_part = [&](const Mapping& part) {
    return part.device == code.device && part.inode == code.inode && part.path == code.path &&
           !part.is_writable && part.file_offset + (part.end - part.start) <= kMaxCopiedBytes;
  };
  // Reading all of a JIT's shared memory would make it resident.
  const auto is_elf_header = [&](const Mapping& part) {
    std::array<char, SELFMAG> magic{};
    return is_part(part) && part.file_offset == 0 &&
           memory->read(part.start, bytes_of(magic)) == SELFMAG &&
           std::string_view{magic.data(), SELFMAG} == ELFMAG;
  };
  if (std::ranges::none_of(mappings, is_elf_header)) return {};

  std::vector<std::byte> page(1 << 16);
  for (const Mapping& part : mappings) {
    if (!is_part(part)) continue;
    for (std::uint64_t at = part.start; at < part.end; at += page.size()) {
      const std::size_t count =
          memory->read(at, std::span{page}.first(std::min(page.size(), part.end - at)));
      const auto offset = static_cast<off_t>(part.file_offset + at - part.start);
      if (pwrite(copy.get(), page.data(), count, offset) < 0) return {};
    }
  }
  return copy;
}

bool is_32_bit_vdso(const Mapping& mapping) {
  return mapping.path == kVdso && mapping.end != 0 && mapping.end <= UINT32_MAX;
}

// All live 64-bit processes have the same vdso, and the agent may always read its own. A snapshot
// may come from another kernel.
UniqueFd copy_vdso(const FileOrigin& origin, const Mapping& mapping) {
  const bool has_its_own = is_32_bit_vdso(mapping) || (origin.view && !origin.process());
  const auto source = has_its_own ? origin.view : Process::open(getpid());
  return source ? copy_from_memory(*source, {.path = std::string{kVdso}}) : UniqueFd{};
}

UniqueFd open_mapped_file(const FileOrigin& origin, const Mapping& mapping) {
  if (mapping.path == kVdso) return copy_vdso(origin, mapping);
  const auto is_right = [&](const UniqueFd& file) { return is_mapped_file(file, mapping); };
  if (UniqueFd file = origin.root->find(mapping.path, is_right)) return file;
  return origin.view ? origin.view->open_mapped(mapping) : UniqueFd{};
}

// Shared anonymous memory has an inode and a made-up path.
bool is_anonymous(const Mapping& mapping) {
  const std::string& path = mapping.path;
  return (mapping.inode == 0 && path != kVdso) || path == "/dev/zero" || path == "/anon_hugepage" ||
         path.starts_with("/SYSV");
}

ModuleCatalog::Time time_of(const timespec& time) { return ModuleCatalog::Time{duration_of(time)}; }

// Ignores a deletion, which also sets ctime, and a future time, which comes from another clock.
bool has_changed_since(const struct stat& file, ModuleCatalog::Time time) {
  const auto changed = time_of(file.st_ctim);
  return file.st_nlink > 0 && changed > time && changed <= std::chrono::system_clock::now();
}

// For a module with no build ID, whose path now leads to another file or to none.
bool was_deleted_while_mapped(const Module& mapped, ModuleCatalog::Time loaded_after) {
  struct stat file{};
  return mapped.image && fstat(mapped.image->file().get(), &file) == 0 && file.st_nlink == 0 &&
         (mapped.image->is_rebuilt() || time_of(file.st_mtim) < loaded_after);
}

Module::Kind kind_of(std::string_view path) {
  return file_name_of(path) == region::kProbeLibrary ? Module::Kind::kProbe : Module::Kind::kFile;
}

}  // namespace

FileOrigin FileOrigin::of(std::shared_ptr<const Process> process) {
  auto root = FileRoot::of(process.get());
  return {std::move(process), std::move(root)};
}

const Module& ModuleCatalog::of_mapping(const FileOrigin& origin, const Mapping& mapping,
                                        Time mapped_at) {
  if (is_anonymous(mapping)) return generated_code(origin);
  const auto known = file_of(origin, mapping);
  if (!known && mapping.path.starts_with("/memfd:")) return generated_code(origin);
  Module module{.kind = kind_of(mapping.path),
                .path = mapping.path,
                .start = mapping.start,
                .end = mapping.end,
                .file_offset = mapping.file_offset,
                .bias = mapping.start - mapping.file_offset};
  auto image = known && !has_changed_since(known->status, mapped_at) ? known->image : nullptr;
  if (const auto bias = image ? image->bias_of(mapping) : std::nullopt) {
    module.bias = *bias;
    module.build_id = image->build_id();
    module.image = std::move(image);
  }
  return intern(std::move(module));
}

std::optional<Mapping> ModuleCatalog::moved_code(const FileOrigin& origin, const Mapping& copy,
                                                 const Mapping& neighbour) {
  constexpr std::uint64_t kComparedBytes = 4096;
  if (!is_anonymous(copy) || is_anonymous(neighbour) || !origin.view) return std::nullopt;
  const auto known = file_of(origin, neighbour);
  auto moved = known ? known->image->code_in_place_of(copy, neighbour) : std::nullopt;
  const auto bias = moved ? known->image->bias_of(*moved) : std::nullopt;
  if (!moved || !bias) return std::nullopt;
  const std::uint64_t middle = moved->start + (moved->end - moved->start) / 2 - 1;
  for (const std::uint64_t at : {middle, moved->start, moved->end - kComparedBytes}) {
    const auto expected =
        known->image->read({at - *bias, std::min(at + kComparedBytes, moved->end) - *bias});
    if (expected.empty()) continue;  // a segment need not fill its pages
    const auto memory = origin.view->open_memory(ProcessView::Access::kRead);
    std::vector<std::byte> found(expected.size());
    if (memory && memory->read(at, found) == found.size() && found == expected) return moved;
  }
  return std::nullopt;
}

const Module& ModuleCatalog::of_record(const FileOrigin& origin, Module module,
                                       const Module* mapped, Time loaded_after) {
  const bool fits =
      mapped != nullptr && mapped->bias == module.bias && mapped->build_id == module.build_id;
  if (fits && !module.build_id.empty()) return *mapped;
  if (module.path == kVdsoSoname) {
    module.path = kVdso;
    file_of(origin, {.path = module.path});
  }
  module.kind = kind_of(module.path);
  module.image = image_with(module.build_id);
  if (module.image) return intern(std::move(module));

  struct stat status{};
  UniqueFd file = origin.root->find(module.path, [&](const UniqueFd& candidate) {
    return fstat(candidate.get(), &status) == 0 &&
           Image::build_id_of(candidate) == module.build_id &&
           (!module.build_id.empty() || time_of(status.st_ctim) < loaded_after);
  });
  if (const auto known = remember({status.st_dev, status.st_ino}, std::move(file), origin, false)) {
    module.image = known->image;
  }
  const bool is_mapped =
      fits && (module.image ? module.image == mapped->image
                            : module.path == mapped->path &&
                                  was_deleted_while_mapped(*mapped, loaded_after));
  return is_mapped ? *mapped : intern(std::move(module));
}

const Module& ModuleCatalog::kernel() {
  return intern({.kind = Module::Kind::kKernel, .path = "[kernel.kallsyms]"});
}

const Module& ModuleCatalog::generated_code(const FileOrigin& origin) {
  const bool has_own_files = origin.view && origin.view->pid() == origin.root->owner().pid;
  return intern({.kind = Module::Kind::kGenerated,
                 .path = "[generated]",
                 .files = has_own_files ? origin.root : nullptr});
}

ModuleCatalog::Pin ModuleCatalog::pin() {
  const auto count = [this](int change) {
    const std::scoped_lock lock{mutex_};
    pins_ += change;
  };
  count(1);
  return {this, [count](ModuleCatalog* /*same*/) { count(-1); }};
}

int ModuleCatalog::pin_count() {
  const std::scoped_lock lock{mutex_};
  return pins_;
}

std::size_t ModuleCatalog::module_count() {
  const std::scoped_lock lock{mutex_};
  return modules_.size();
}

std::size_t ModuleCatalog::file_count() {
  const std::scoped_lock lock{mutex_};
  return by_file_.size();
}

void ModuleCatalog::prune(const std::function<std::set<const Module*>()>& in_use) {
  const std::scoped_lock lock{mutex_};
  if (pins_ > 0 || modules_.size() == size_when_pruned_) return;
  const std::set<const Module*> kept = in_use();
  std::erase_if(modules_, [&](const Module& module) { return !kept.contains(&module); });
  size_when_pruned_ = modules_.size();

  std::set<const Image*> images;
  for (const Module& module : modules_) {
    if (module.image) images.insert(module.image.get());
  }
  // Also closes extra copies of a build in use: there may be many, and they can be reopened.
  std::erase_if(by_file_, [&](const auto& entry) {
    return entry.second->file || !images.contains(entry.second->image.get());
  });
  std::erase_if(by_build_id_,
                [&](const auto& entry) { return !images.contains(entry.second.get()); });
}

auto ModuleCatalog::file_of(const FileOrigin& origin, const Mapping& mapping)
    -> std::shared_ptr<const KnownFile> {
  const FileId id{mapping.device, is_32_bit_vdso(mapping) ? 1 : mapping.inode};
  std::shared_ptr<const KnownFile> known;
  {
    const std::scoped_lock lock{mutex_};
    if (const auto found = by_file_.find(id); found != by_file_.end()) known = found->second;
  }
  if (known && (!known->file || is_unwritten_since(known->file, known->status)) &&
      known->image->is_intact()) {
    return known;
  }
  UniqueFd file = open_mapped_file(origin, mapping);
  const bool needs_rebuilding = !file && origin.view;
  if (needs_rebuilding) file = copy_from_memory(*origin.view, mapping);
  return remember(id, std::move(file), origin, needs_rebuilding);
}

std::shared_ptr<const Image> ModuleCatalog::image_with(const std::string& build_id) {
  std::shared_ptr<const Image> known;
  if (!build_id.empty()) {
    const std::scoped_lock lock{mutex_};
    const auto found = by_build_id_.find(build_id);
    if (found != by_build_id_.end()) known = found->second;
  }
  return known && known->is_intact() ? known : nullptr;
}

auto ModuleCatalog::remember(FileId id, UniqueFd file, const FileOrigin& origin, bool is_rebuilt)
    -> std::shared_ptr<const KnownFile> {
  const auto known = std::make_shared<KnownFile>();
  known->file = std::move(file);
  if (!known->file || fstat(known->file.get(), &known->status) != 0) return nullptr;
  known->image =
      Image::load(UniqueFd{fcntl(known->file.get(), F_DUPFD_CLOEXEC, 0)}, origin.root, is_rebuilt);
  if (!known->image) return nullptr;
  struct stat loaded{};
  const bool is_same_file = fstat(known->image->file().get(), &loaded) == 0 &&
                            loaded.st_dev == known->status.st_dev &&
                            loaded.st_ino == known->status.st_ino;
  if (is_same_file) known->file = {};
  const std::scoped_lock lock{mutex_};
  by_file_[id] = known;
  by_build_id_[known->image->build_id()] = known->image;
  return known;
}

const Module& ModuleCatalog::intern(Module module) {
  const std::scoped_lock lock{mutex_};
  return *modules_.insert(std::move(module)).first;
}

}  // namespace profpack
