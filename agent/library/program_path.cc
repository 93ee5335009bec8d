#include <dlfcn.h>
#include <link.h>

#include <climits>
#include <string_view>

#include "agent/library/launch.h"

namespace profpack::library {

Text program_path() {
  if (const char* chosen = secure_getenv("PROFPACK_SIDECAR"); is_set(chosen)) {
    return formatted("%s", chosen);
  }
  if (PROFPACK_BIN_DIR[0] == '/') return formatted("%s/profpack", PROFPACK_BIN_DIR);

  // The loader made this folder absolute when it loaded the library, so a chdir does no harm.
  std::array<char, PATH_MAX> folder{};
  Dl_info info{};
  void* module = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&program_path), &info, &module, RTLD_DL_LINKMAP) == 0 ||
      dlinfo(module, RTLD_DI_ORIGIN, folder.data()) != 0) {
    return nullptr;
  }
  const Text real{realpath(folder.data(), nullptr)};
  const bool is_build_folder = real && std::string_view{real.get()}.ends_with("/agent/library");
  return formatted("%s/%s/profpack", real ? real.get() : folder.data(),
                   is_build_folder ? ".." : PROFPACK_BIN_DIR);
}

}  // namespace profpack::library
