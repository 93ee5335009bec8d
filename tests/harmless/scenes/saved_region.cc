// Makes and replays the saved regions. To save one, run this with that release's probe:
//   PROFPACK_PROBE=heap=1,block=1 LD_PRELOAD=... scenes saves_its_region | gzip -9n
#include <fcntl.h>
#include <sys/mman.h>

#include <iterator>
#include <mutex>

#include "sampling.h"
#include "scene.h"

namespace region = profpack::region;

SCENE(saves_its_region) {
  for (int count = 0; count < 3; ++count) keep(malloc(70'001));
  free(keep(malloc(90'001)));
  std::mutex mutex;
  mutex.lock();
  auto waiter = asleep_in([&] { const std::lock_guard held{mutex}; });
  usleep(100'000);
  mutex.unlock();
  waiter.join();
  const region::Header* header = own_region();
  EXPECT(write(STDOUT_FILENO, header, header->used) == header->used);
}

// Poses as a process whose probe made the region in the file `argument`.
SCENE(replays_a_region) {
  const int fd = memfd_create(region::kFileName, MFD_ALLOW_SEALING);
  EXPECT(ftruncate(fd, region::kChunkBytes) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
  void* memory = mmap(nullptr, region::kChunkBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  EXPECT(read(open(argument, O_RDONLY), memory, region::kChunkBytes) > 0);
  constexpr std::size_t kPidAt = 12;
  static_cast<pid_t*>(memory)[kPidAt / sizeof(pid_t)] = getpid();
  await_command();
}
