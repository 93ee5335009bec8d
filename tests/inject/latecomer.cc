// A library that is loaded after the injection.
#include <cstdlib>

namespace {

void* volatile kept;

}  // namespace

extern "C" [[gnu::constructor, gnu::noinline]] void leak_while_loading() {
  kept = malloc(3'000'003);
}

extern "C" void* allocate_in_library(std::size_t bytes) {
  kept = malloc(bytes);
  return kept;
}
extern "C" void free_in_library(void* block) { free(block); }
