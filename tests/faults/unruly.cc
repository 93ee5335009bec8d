// A program that misleads its profiler. It runs without the probe, and forges the region itself.
//   load PATH    has a thread spin in that copy of spinner.so, besides those loaded before
//   forge KIND   writes a region of that kind; see `forge`
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <random>
#include <thread>

#include "collectors/region/region_layout.h"
#include "target.h"

using namespace profpack::region;
using namespace std::chrono_literals;

namespace {

constexpr Offset kRegionBytes = kChunkBytes * kMaxChunks;
constexpr Offset kFirstRecord = 1 << 16;

std::array<std::atomic<void (*)()>, 64> spinners;
std::size_t spinner_count = 0;
std::byte* region = nullptr;

template <typename T>
T& at(Offset offset) {
  return *reinterpret_cast<T*>(region + offset);
}

Header& header() { return at<Header>(0); }

void make_region() {
  const int file = memfd_create(kFileName, MFD_ALLOW_SEALING);
  EXPECT(ftruncate(file, kRegionBytes) == 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
  void* mapping = mmap(nullptr, kRegionBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  EXPECT(mapping != MAP_FAILED);
  region = static_cast<std::byte*>(mapping);
  header() = {.magic = kMagic,
              .version = kVersion,
              .pid = getpid(),
              .flags = kHasTimers,
              .used = kRegionBytes};
  // NOLINTNEXTLINE(*FixedAddress*): it is the mapping
  header().control.timer.armed = 1;
}

// One live block of 100 bytes, under whatever frames follow it.
void add_site(Offset offset, std::uint16_t depth) {
  auto& site = at<Site>(offset);
  site = {.older = header().newest_site,
          .key = {.depth = depth, .heap_rate = 1},
          .counters = {1, 100, 0, 1, 100, 0}};
  site.hash = hash_of(site.key, {&at<Frame>(offset + sizeof site), depth});
  header().newest_site = offset;
}

// Returns how many fit. No two frames are alike.
long fill_with_sites(std::uint16_t depth, Offset end) {
  const auto bytes = static_cast<Offset>(sizeof(Site) + depth * sizeof(Frame));
  long count = 0;
  for (Offset offset = kFirstRecord; offset + bytes < end; offset += bytes) {
    if (offset / kChunkBytes != (offset + bytes) / kChunkBytes) continue;
    for (Offset place = offset + sizeof(Site); place < offset + bytes; place += sizeof(Frame)) {
      at<Frame>(place) = Frame::at(0, place);
    }
    add_site(offset, depth);
    ++count;
  }
  return count;
}

// Rewrites its modules as fast as it can, and has samples to make the agent read them.
void keep_changing(std::uint16_t depth) {
  constexpr Offset kModuleBytes = sizeof(Module) + 4000;
  constexpr Offset kModules = kMaxModules;
  std::minstd_rand random;
  header().cpu_samples.slots = kChunkBytes * (kMaxChunks - 1);
  for (std::uint64_t round = 0;; ++round) {
    const auto offset = static_cast<Offset>(kChunkBytes + round % kModules * kModuleBytes);
    at<Module>(offset) = {.older = header().newest_module,
                          .number = static_cast<std::uint32_t>(1 + random() % kModules),
                          .bias = round,
                          .code_end = ~std::uint64_t{0},
                          .path_bytes = kModuleBytes - sizeof(Module)};
    char* path = &at<char>(offset + sizeof(Module));
    std::memset(path, 'x', kModuleBytes - sizeof(Module));
    path[kModuleBytes - sizeof(Module) - 2] = '/';
    header().newest_module = offset;
    if (round % 64 != 0) continue;

    Ring& ring = header().cpu_samples;
    auto& sample = at<CpuSample>(
        static_cast<Offset>(ring.slots + ring.count % CpuSample::kSlots * sizeof(CpuSample)));
    sample = {
        .cpu_ns = random() % 2 == 0 ? 1 : std::uint64_t{random()} << 33, .tid = 1, .depth = depth};
    for (Frame& frame : sample.frames) frame = Frame::at(0, random());
    sample.hash = hash_of(sample, ring.count);
    ring.count += random() % 4096 == 0 ? std::uint64_t{random()} << 32 : 1;
  }
}

void forge(const std::string& kind) {
  make_region();
  if (kind == "circular") {
    add_site(kFirstRecord, 0);
    at<Site>(kFirstRecord).older = kFirstRecord;
  } else if (kind == "overlapping") {  // each site's frames are the sites after it
    for (Offset offset = 2 * kFirstRecord; offset > kFirstRecord; offset -= Offset{sizeof(Site)}) {
      add_site(offset, kMaxDepth);
    }
  } else if (kind == "scattered") {  // each is in another chunk than the last
    for (Offset index = 0; index < 10'000; ++index) {
      add_site(static_cast<Offset>((1 + index % 100) * kChunkBytes + index / 100 * sizeof(Site)),
               0);
    }
  } else if (kind == "overflowing") {
    add_site(kFirstRecord, 0);
    at<Site>(kFirstRecord).counters.fill(~std::uint64_t{0});
  } else if (kind.starts_with("changing")) {
    std::thread{keep_changing,
                static_cast<std::uint16_t>(kind == "changing deeply" ? kMaxDepth : 1)}
        .detach();
  } else {
    EXPECT(kind == "deep" || kind == "shallow");
    tell("sites", fill_with_sites(kind == "deep" ? kMaxDepth : 1, kRegionBytes));
    at<Site>(kFirstRecord).counters = {1, 1 << 30, 0, 1, 1 << 30, 0};
  }
}

}  // namespace

KNOWN void call_libraries() {
  while (true) {
    for (const auto& spinner : spinners) {
      if (const auto spin_there = spinner.load()) spin_there();
    }
  }
}

int main() {
  while (true) {
    const std::string command = await_command();
    const std::string argument = command.substr(command.find(' ') + 1);
    if (command.starts_with("forge ")) forge(argument);
    if (!command.starts_with("load ")) continue;
    void* library = dlopen(argument.c_str(), RTLD_NOW);
    EXPECT(library != nullptr);
    spinners.at(spinner_count) = reinterpret_cast<void (*)()>(dlsym(library, "spin_in_library"));
    if (spinner_count++ == 0) std::thread{call_libraries}.detach();
  }
}
