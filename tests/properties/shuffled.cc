// Allocates COUNT blocks of each SIZE in a random order, and frees them.
// Usage: shuffled SIZE COUNT [SIZE COUNT]...
#include <algorithm>
#include <random>
#include <vector>

#include "target.h"

KNOWN void allocate_one(std::size_t size) { std::free(keep(std::malloc(size))); }

int main(int argc, char** argv) {
  std::vector<std::uint32_t> sizes;
  for (int index = 1; index + 1 < argc; index += 2) {
    sizes.insert(sizes.end(), std::stoul(argv[index + 1]), std::stoi(argv[index]));
  }
  std::ranges::shuffle(sizes, std::minstd_rand{});
  for (const std::uint32_t size : sizes) allocate_one(size);
  await_command();
}
