#include <dlfcn.h>
#include <elfutils/debuginfod.h>

#include <cstdlib>
#include <system_error>

#include "agent/analysis/debug_store.h"
#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

template <typename Function>
Function* function_named(const char* name) {
  static void* const library = dlopen(DEBUGINFOD_SONAME, RTLD_NOW | RTLD_LOCAL);
  void* found = library != nullptr ? dlsym(library, name) : nullptr;
  if (found == nullptr) {
    throw std::runtime_error{"--debuginfod needs " DEBUGINFOD_SONAME
                             "; install libdebuginfod1, or use --debug-dir"};
  }
  return reinterpret_cast<Function*>(found);
}
#define LOADED(name) function_named<decltype(name)>(#name)

}  // namespace

DebugFileFetcher open_debuginfod() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets any
  const char* servers = std::getenv(DEBUGINFOD_URLS_ENV_VAR);
  if (servers == nullptr || *servers == '\0') {
    throw BadInput{"--debuginfod: no server is named; set DEBUGINFOD_URLS to its URL"};
  }
  const std::shared_ptr<debuginfod_client> client{LOADED(debuginfod_begin)(),
                                                  LOADED(debuginfod_end)};
  const auto find = LOADED(debuginfod_find_debuginfo);
  if (!client) throw std::runtime_error{"cannot start the debuginfod client"};
  return [client, find](const std::string& build_id) -> std::optional<std::string> {
    char* path = nullptr;
    const int result =
        find(client.get(), reinterpret_cast<const unsigned char*>(build_id.c_str()), 0, &path);
    if (result == -ENOENT) return std::nullopt;
    if (result < 0) throw std::system_error{-result, std::generic_category()};
    const UniqueFd file{result};
    const std::unique_ptr<char, decltype(&std::free)> owned{path, &std::free};
    return owned.get();
  };
}

}  // namespace profpack
