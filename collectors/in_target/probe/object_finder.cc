// Only glibc 2.35 and later can answer this. On other libcs, the objects that never leave are kept
// in a table. The others may be unloaded while their list is read, so the kernel copies it.
#include "collectors/in_target/probe/object_finder.h"

#include <sys/uio.h>

#include <algorithm>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/unwind/segments.h"

namespace profpack::probe {
namespace {

struct Lasting {
  LoadedObject object;
  unwind::Segments segments;

  // The kernel leaves gaps between the segments of what it loads, and other objects may lie there.
  [[nodiscard]] bool contains(std::uint64_t address) const {
    return object.range.contains(address) && std::ranges::any_of(segments, [&](const auto& each) {
             return each.p_type == PT_LOAD &&
                    address - object.module->l_addr - each.p_vaddr < each.p_memsz;
           });
  }
};

constinit std::array<Lasting, 256> lasting{};
constinit std::size_t lasting_count = 0;
constinit const link_map* loader = nullptr;  // those up to it were loaded at start-up

// By address: the module that was last found there. Each is checked before it is believed.
constinit std::array<const link_map*, 256> hints{};

LoadedObject object_of(const link_map* module, std::uint64_t bias, unwind::Segments segments) {
  LoadedObject object{module, {~std::uint64_t{0}, 0}};
  for (const Elf64_Phdr& segment : segments) {
    const std::uint64_t start = bias + segment.p_vaddr;
    if (segment.p_type == PT_GNU_EH_FRAME) object.eh_frame_header = start;
    if (segment.p_type != PT_LOAD) continue;
    object.range = {std::min(object.range.start, start & ~(page_bytes() - 1)),
                    std::max(object.range.end, start + segment.p_memsz)};
  }
  return object;
}

// A failed dlopen, and glibc's iconv, unload without a call that could be hooked.
template <typename T>
bool copy_safely(const void* from, T& to) {
  const iovec local{&to, sizeof to};
  const iovec remote{const_cast<void*>(from), sizeof to};
  // Not the process's id, which leads to no memory once the main thread has ended.
  return system_call(SYS_process_vm_readv, own_tid(), &local, 1, &remote, 1, 0) == sizeof to;
}

// Empty unless the module is still in the list, and contains the address.
LoadedObject checked_object(const link_map* module, std::uint64_t address) {
  link_map node{};
  link_map previous{};
  struct {
    Elf64_Ehdr header;
    std::array<Elf64_Phdr, 20> segments;
  } start{};
  if (module == nullptr || !copy_safely(module, node) || !copy_safely(node.l_prev, previous) ||
      previous.l_next != module || !copy_safely(reinterpret_cast<void*>(node.l_addr), start) ||
      __builtin_memcmp(start.header.e_ident, ELFMAG, SELFMAG) != 0 ||
      start.header.e_phoff != sizeof start.header || start.header.e_phnum > start.segments.size()) {
    return {};
  }
  const LoadedObject object =
      object_of(module, node.l_addr, {start.segments.data(), start.header.e_phnum});
  return object.range.contains(address) ? object : LoadedObject{};
}

const link_map* nearest_module_below(std::uint64_t address) {
  constexpr int kMostModules = 4096;  // a freed node may lead in a circle
  const link_map* nearest = nullptr;
  std::uint64_t nearest_start = 0;
  link_map node{};
  const link_map* module = loader != nullptr ? load(loader->l_next) : nullptr;
  for (int count = 0; count < kMostModules && module != nullptr && copy_safely(module, node);
       ++count, module = node.l_next) {
    if (node.l_addr > address || node.l_addr < nearest_start) continue;
    nearest = module;
    nearest_start = node.l_addr;
  }
  return nearest;
}

[[gnu::noinline]] LoadedObject search(std::uint64_t address) {
  for (const Lasting& each : std::span{lasting}.first(load(lasting_count))) {
    if (each.contains(address)) return each.object;
  }
  const link_map*& hint = slot_for(hints, scatter(address / page_bytes()));
  if (const LoadedObject object = checked_object(load(hint), address); object.module != nullptr)
    return object;
  const LoadedObject object = checked_object(nearest_module_below(address), address);
  if (object.module != nullptr) store(hint, object.module);
  return object;
}

int learn_if_lasting(dl_phdr_info* found, std::size_t /*size*/, void* /*data*/) {
  const link_map* module = libc::first_module();
  while (module != nullptr &&
         (module->l_addr != found->dlpi_addr || module->l_name != found->dlpi_name)) {
    module = module->l_next;
  }
  if (module == nullptr) return 0;
  const unwind::Segments segments{found->dlpi_phdr, found->dlpi_phnum};
  const Lasting object{object_of(module, module->l_addr, segments), segments};
  const bool is_probe = module->l_ld == _DYNAMIC;
  if (is_probe || (loader == nullptr && lasting_count + 1 < lasting.size())) {
    lasting[lasting_count] = object;
    store(lasting_count, lasting_count + 1);
  }
  if (object.contains(libc::loader_state().r_brk)) loader = module;
  return 0;
}

}  // namespace

void learn_lasting_objects() {
  if (!libc::is_recent_glibc()) dl_iterate_phdr(learn_if_lasting, nullptr);
}

LoadedObject object_at(const void* address) {
  if (!libc::is_recent_glibc()) return search(address_of(address));
  dl_find_object found;
  if (_dl_find_object(const_cast<void*>(address), &found) != 0) return {};
  return {found.dlfo_link_map,
          {address_of(found.dlfo_map_start), address_of(found.dlfo_map_end)},
          address_of(found.dlfo_eh_frame)};
}

}  // namespace profpack::probe
