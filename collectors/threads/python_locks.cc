#include "collectors/threads/python_locks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "collectors/base/text.h"
#include "collectors/unwind/architecture.h"

namespace profpack {

// Offsets in bytes, from each version's headers.
struct PythonLayout {
  int minor_version;
  std::uint64_t thread_id;                    // in PyThreadState
  std::uint64_t frame;                        // the same: the innermost frame, or a _PyCFrame
  std::optional<std::uint64_t> frame_within;  // in that _PyCFrame
  std::uint64_t caller, code;                 // in a frame
  std::uint64_t names, file;                  // in a code object; its own name follows the file
  std::uint64_t ascii_text, text;             // in a string
};

namespace {

constexpr std::array<PythonLayout, 9> kLayouts{{
    {6, 152, 24, {}, 24, 32, 56, 96, 48, 72},
    {7, 176, 24, {}, 24, 32, 56, 96, 48, 72},
    {8, 176, 24, {}, 24, 32, 64, 104, 48, 72},
    {9, 176, 24, {}, 24, 32, 64, 104, 48, 72},
    {10, 176, 24, {}, 24, 32, 64, 104, 48, 72},
    {11, 152, 56, 8, 48, 32, 32, 112, 48, 72},
    {12, 136, 56, 0, 8, 0, 32, 112, 40, 56},
    {13, 152, 72, {}, 8, 0, 32, 112, 40, 56},
    {14, 152, 72, {}, 8, 0, 32, 112, 40, 56},
}};

constexpr std::uint64_t kType = 8;       // in any object
constexpr std::uint64_t kPayload = 16;   // the same: a lock's primitive, or a length
constexpr std::uint64_t kTypeName = 24;  // in a type
constexpr std::uint64_t kTextFlags = 32;
constexpr std::uint64_t kTidInPthread = unwind::kIsAarch64 ? 0xd0 : 0x2d0;
constexpr std::uint64_t kNearTopOfStack = 4096;
constexpr std::size_t kMostThreads = 1 << 16;
constexpr std::uint64_t kMostNames = 256;
constexpr std::size_t kLongestText = 4096;

// "python3.11" or "libpython3.7m.so.1.0". A free-threaded build, such as "3.13t", differs.
const PythonLayout* layout_for(std::string_view file) {
  if (file.starts_with("lib")) file.remove_prefix(3);
  if (take_word(file, ".") != "python3") return nullptr;
  const auto minor = parse_number<int>(take_word(file, ".m "));
  const auto* found = std::ranges::find(kLayouts, minor.value_or(0), &PythonLayout::minor_version);
  return found != kLayouts.end() ? found : nullptr;
}

// These take a condition's own lock for their caller.
bool takes_lock_for_caller(std::string_view function) {
  return function == "__enter__ (threading.py)" || function == "_acquire_restore (threading.py)";
}

// The rest of that module, and gevent's _threading.py, sleep on a lock until they are woken.
bool uses_lock_as_signal(std::string_view function) { return function.ends_with("threading.py)"); }

}  // namespace

std::optional<PythonReader> PythonReader::of(std::string_view file, const PointerReader& memory) {
  const PythonLayout* layout = layout_for(file);
  return layout != nullptr ? std::optional{PythonReader{*layout, memory}} : std::nullopt;
}

auto PythonReader::awaited_lock(pid_t tid, const BlockedAt& blocked) -> std::optional<AwaitedLock> {
  if (!states_.contains(tid)) find_threads(tid, blocked);
  const std::vector<std::string> innermost = functions_of(tid, 1);
  if (innermost.empty() || uses_lock_as_signal(innermost[0])) return std::nullopt;

  const auto is_lock = [&](std::uint64_t object) {
    const std::string type = type_of(object);
    return type == "_thread.lock" || type == "_thread.RLock";
  };
  const auto awaited = [&](std::uint64_t object) {
    return AwaitedLock{object, type_of(object) == "_thread.lock" &&
                                   only_acquires(code_of(innermost_frame(states_.at(tid))))};
  };
  // An older lock points to the semaphore. A PyMutex's waiter has one of its own, on its stack,
  // just after the address that it waits for.
  const std::uint64_t semaphore = blocked.arguments[0];
  for (const std::uint64_t object : memory_->top_of_stack(blocked)) {
    if (memory_->word(object + kPayload) == semaphore && is_lock(object)) return awaited(object);
  }
  const bool is_on_stack = semaphore - blocked.sp < kNearTopOfStack;
  const std::uint64_t object = memory_->word(semaphore - 8) - kPayload;
  return is_on_stack && is_lock(object) ? std::optional{awaited(object)} : std::nullopt;
}

std::vector<std::string> PythonReader::functions_of(pid_t tid, std::size_t most) {
  const auto state = states_.find(tid);
  return state != states_.end() ? functions_in(state->second, most) : std::vector<std::string>{};
}

std::vector<std::string> PythonReader::functions_in(std::uint64_t state, std::size_t most) {
  constexpr std::size_t kMostSkipped = 64;
  std::uint64_t frame = innermost_frame(state);
  std::vector<std::string> functions;
  for (std::size_t seen = 0; frame != 0 && functions.size() < most && seen < most + kMostSkipped;
       ++seen, frame = memory_->word(frame + layout_->caller)) {
    const std::string& name = name_of(code_of(frame));
    if (name.empty() && seen == 0) break;
    if (!name.empty() && !takes_lock_for_caller(name)) functions.push_back(name);
  }
  return functions;
}

std::uint64_t PythonReader::innermost_frame(std::uint64_t state) const {
  const std::uint64_t frame = memory_->word(state + layout_->frame);
  const auto within = layout_->frame_within;
  return within ? memory_->word(frame + *within) : frame;
}

std::uint64_t PythonReader::code_of(std::uint64_t frame) const {
  constexpr std::uint64_t kTagBits = 7;
  return memory_->word(frame + layout_->code) & ~kTagBits;
}

// A function that guards something uses `with`, or also calls release, or is a lock's wrapper.
bool PythonReader::only_acquires(std::uint64_t code) const {
  const std::string function = text_of(memory_->word(code + layout_->file + 8));
  if (function == "__enter__" || function.find("acquire") != std::string::npos) return false;
  const std::uint64_t names = memory_->word(code + layout_->names);
  const std::uint64_t count = std::min(memory_->word(names + kPayload), kMostNames);
  const std::uint64_t items = names + (layout_->minor_version < 14 ? 24 : 32);
  bool acquires = false;
  for (const std::uint64_t item : memory_->array<std::uint64_t>(items, count)) {
    const std::string name = text_of(item);
    if (name == "release") return false;
    acquires = acquires || name == "acquire";
  }
  return acquires;
}

// A thread that gives up the GIL keeps its state's address. The states are in a list, whose links
// are their first two words.
void PythonReader::find_threads(pid_t tid, const BlockedAt& blocked) {
  const std::vector<std::uint64_t> words = memory_->top_of_stack(blocked);
  const auto own = std::ranges::find_if(words, [&](std::uint64_t state) {
    return tid_of(state) == tid && !functions_in(state, 1).empty();
  });
  if (own == words.end()) return;
  for (const std::uint64_t link : {0, 8}) {
    std::uint64_t state = *own;
    for (std::size_t count = 0; state != 0 && count < kMostThreads; ++count) {
      states_.emplace(tid_of(state), state);
      state = memory_->word(state + link);
    }
  }
}

pid_t PythonReader::tid_of(std::uint64_t state) const {
  const std::uint64_t pthread = memory_->word(state + layout_->thread_id);
  return memory_->array<pid_t>(pthread + kTidInPthread, 1)[0];
}

std::string PythonReader::type_of(std::uint64_t object) const {
  const auto name =
      memory_->array<char>(memory_->word(memory_->word(object + kType) + kTypeName), 16);
  return {name.begin(), std::ranges::find(name, '\0')};
}

// What is not ASCII becomes a question mark.
std::string PythonReader::text_of(std::uint64_t object) const {
  if (type_of(object) != "str") return {};
  const std::uint64_t flags = memory_->word(object + kTextFlags);
  const std::size_t width = flags >> 2 & 7;
  const bool is_compact = (flags >> 5 & 1) != 0;
  const bool is_ascii = (flags >> 6 & 1) != 0;
  const std::size_t length = memory_->word(object + kPayload);
  if (!is_compact || width == 0 || width > 4 || length > kLongestText) return {};
  const auto bytes = memory_->array<std::byte>(
      object + (is_ascii ? layout_->ascii_text : layout_->text), length * width);
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += width) {
    std::uint32_t character = 0;
    std::memcpy(&character, &bytes[at], width);
    text += character < 0x80 ? static_cast<char>(character) : '?';
  }
  return text;
}

// Empty for the frames that the interpreter puts between calls from C.
const std::string& PythonReader::name_of(std::uint64_t code) {
  const auto [entry, is_new] = names_.try_emplace(code);
  if (!is_new || type_of(code) != "code") return entry->second;
  const std::string file = text_of(memory_->word(code + layout_->file));
  const std::string function = text_of(memory_->word(code + layout_->file + 8));
  if (!file.empty() && !function.empty() && function != "<interpreter trampoline>") {
    entry->second = printable(fmt::format("{} ({})", function, file_name_of(file)));
  }
  return entry->second;
}

}  // namespace profpack
