#include "collectors/code/runtimes.h"

#include <fmt/format.h>

#include <algorithm>

#include "collectors/linux/file_root.h"

namespace profpack {
namespace {

enum class Runtime : std::uint8_t { kOther, kNode, kJava, kPython };

// Python has had its trampolines since 3.12.
bool is_recent_python(std::string_view name) {
  if (name.starts_with("lib")) name.remove_prefix(3);
  if (!name.starts_with("python3.")) return false;
  name.remove_prefix(std::string_view{"python3."}.size());
  return parse_number<int>(name.substr(0, name.find_first_not_of("0123456789"))) >= 12;
}

Runtime runtime_of(const ProcessView& process) {
  for (const Mapping& mapping : process.mappings()) {
    const std::string_view name = mapping.is_executable ? file_name_of(mapping.path) : "";
    if (name == "libjvm.so") return Runtime::kJava;
    if (name == "node" || name == "nodejs" || name.starts_with("libnode.so")) return Runtime::kNode;
    if (is_recent_python(name)) return Runtime::kPython;
  }
  return Runtime::kOther;
}

// The JVM reads its options from these places in this order, and the last mention counts.
bool has_frame_pointer_flag(const Process& process) {
  constexpr std::string_view kEnd{"\0", 1};
  const std::string environment = process.read(process.path_of("environ"));
  const auto variable = [&](std::string_view start) {
    for (const std::string_view entry : words_of(environment, kEnd)) {
      if (entry.starts_with(start)) return std::string{entry};
    }
    return std::string{};
  };
  const std::string text = variable("JAVA_TOOL_OPTIONS=") + variable("JDK_JAVA_OPTIONS=") +
                           process.read(process.path_of("cmdline")) + variable("_JAVA_OPTIONS=");
  const std::size_t at = text.rfind("PreserveFramePointer");
  return at != std::string::npos && at > 0 && text[at - 1] == '+';
}

bool has_perf_map(const Process& process) {
  const auto root = FileRoot::of(&process);
  return !root->read_small_file(fmt::format("/tmp/perf-{}.map", root->owner().inner_pid)).empty();
}

}  // namespace

std::optional<Obstacle> missing_runtime_flags(const Process& process) {
  const Runtime runtime = runtime_of(process);
  if (runtime == Runtime::kOther) return std::nullopt;
  const bool has_names = has_perf_map(process);
  if (runtime == Runtime::kJava) {
    const std::string for_names = "before a capture, run: jcmd PID Compiler.perfmap";
    if (!has_frame_pointer_flag(process)) {
      return Obstacle{
          has_names ? "Java's stacks may end early"
                    : "Java's stacks may end early, and its frames have no names",
          "start it with -XX:+PreserveFramePointer" + (has_names ? "" : "; " + for_names)};
    }
    if (!has_names) return Obstacle{"Java's frames have no names", for_names};
  }
  if (has_names) return std::nullopt;
  if (runtime == Runtime::kNode) {
    return Obstacle{"JavaScript's frames have no names",
                    "start node with --perf-basic-prof --interpreted-frames-native-stack"};
  }
  return Obstacle{"Python's functions have no frames", "start it with -X perf"};
}

bool runtime_keeps_frame_pointers(const ProcessView& process) {
  const Runtime runtime = runtime_of(process);
  const auto* live = dynamic_cast<const Process*>(&process);
  return runtime == Runtime::kNode ||
         (runtime == Runtime::kJava && live != nullptr && has_frame_pointer_flag(*live));
}

}  // namespace profpack
