#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <vector>

#include "agent/cli/child_command.h"
#include "agent/cli/probe_environment.h"
#include "collectors/base/io.h"
#include "collectors/region/engine_layout.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

constexpr const char* kLoader = unwind::kLoaderPath;
constexpr std::array kSamplingBuilds{"\tlibtcmalloc.so", "\tlibtcmalloc_and_profiler.so",
                                     "\tlibtcmalloc_debug.so"};

// As ldd prints them. Empty for a script or a static program.
std::string list_libraries(const std::string& path, char* const* environment) {
  const UniqueFd output{memfd_create("profpack-libraries", MFD_CLOEXEC)};
  if (!output) throw_errno("cannot ask the loader for gperftools");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  const std::array<const char*, 4> arguments{kLoader, "--list", path.c_str()};
  pid_t loader = 0;
  const int error = posix_spawn(&loader, kLoader, &actions, nullptr,
                                const_cast<char**>(arguments.data()), environment);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {};
  waitpid(loader, nullptr, 0);
  return read_file_at(AT_FDCWD, fmt::format("/proc/self/fd/{}", output.get())).value_or("");
}

bool lists_tcmalloc(const std::string& libraries) {
  return std::ranges::any_of(
      kSamplingBuilds, [&](const char* name) { return libraries.find(name) != std::string::npos; });
}

}  // namespace

bool links_tcmalloc(const std::string& program) {
  return lists_tcmalloc(list_libraries(path_of_command(program), environ));
}

// The subject is a library of the host's, since the archive's own program is not for its loader.
// That has no --preload before glibc 2.30.
bool can_preload_tcmalloc() {
  std::string preload = fmt::format("LD_PRELOAD={}", region::kTcmallocLibrary);
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.insert(environment.end(), {preload.data(), nullptr});  // the last one counts
  return lists_tcmalloc(list_libraries("libm.so.6", environment.data()));
}

Obstacle no_tcmalloc() {
  return {fmt::format("gperftools ({}) is not installed", region::kTcmallocLibrary),
          "install libgoogle-perftools4 (Debian, Ubuntu) or gperftools-libs (Fedora), or leave out "
          "--gperftools"};
}

}  // namespace profpack
