#include "collectors/in_target/gperftools/preload.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <string_view>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/symbol_lookup.h"
#include "collectors/region/direct_call.h"
#include "collectors/region/engine_layout.h"

namespace profpack::probe::engine {
namespace {

bool clashes() {
  // The minimal build has no heap profiler, and lives in peace behind the full one.
  return count_definitions("HeapProfilerStart") > 1 || has_sanitizer() ||
         (find_first_definition("mallocx") != nullptr && is_imported("mallocx"));
}

// The name that was executed gives the process its own. For a script, though, that name has been
// put among the interpreter's arguments already.
void execute_again(char** argv, char** environment) {
  const auto* executed = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  struct stat named{};
  struct stat running{};
  std::array<char, PATH_MAX> interpreter{};
  if (getauxval(AT_BASE) != 0 && direct_call(SYS_newfstatat, AT_FDCWD, executed, &named, 0) == 0 &&
      direct_call(SYS_newfstatat, AT_FDCWD, "/proc/self/exe", &running, 0) == 0 &&
      named.st_ino != running.st_ino) {
    direct_call(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", interpreter.data(), PATH_MAX - 1);
    executed = interpreter.data();
  }
  direct_call(SYS_execve, executed, argv, environment);
}

}  // namespace

void restart_if_tcmalloc_clashes(char* preloads, char** argv, char** environment) {
  if (preloads == nullptr) return;
  const std::string_view list = preloads;
  const std::string_view name = region::kTcmallocLibrary;
  const auto* entry = std::search(list.begin(), list.end(), name.begin(), name.end());
  // `run` names it without a folder, and never first.
  if (entry == list.end() || entry == list.begin() || entry[-1] != ':' || !clashes()) return;
  std::fill_n(preloads + (entry - list.begin()), name.size(), ':');
  execute_again(argv, environment);
}

}  // namespace profpack::probe::engine
