// Reads what libc, the C++ runtime and Rust's have left in memory on their way to abort.
#include <fmt/format.h>

#include <set>

#include "collectors/base/text.h"
#include "collectors/elf/elf_file.h"
#include "collectors/symbols/module_symbols.h"
#include "collectors/threads/crash_cause.h"

namespace profpack {
namespace {

using Words = std::vector<std::uint64_t>;

constexpr std::size_t kLongestText = 1024;
// The frames of abort and of the runtime that called it fit in this many words of the stack.
constexpr std::size_t kRuntimeWords = 512;

std::optional<std::uint64_t> address_of(const Module& module, std::string_view name) {
  const auto file = module.image ? ElfFile::map(module.image->file().get()) : nullptr;
  if (!file) return std::nullopt;
  for (const char* table : {".dynsym", ".symtab"}) {
    Elf_Scn* section = file->section(table);
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int index = 0; gelf_getsym(data, index, &symbol) != nullptr; ++index) {
      const char* found = elf_strptr(file->get(), header.sh_link, symbol.st_name);
      if (found != nullptr && found == name) return symbol.st_value + module.bias;
    }
  }
  return std::nullopt;
}

// An assertion's message is "program: file:line: ...". Servers overwrite the program's name with a
// title that can name their client.
std::string_view without_program(std::string_view message) {
  for (std::size_t end = message.find(": "); end != std::string_view::npos;
       end = message.find(": ", end + 1)) {
    const std::size_t colon = message.substr(0, end).rfind(':');
    if (colon == std::string_view::npos) continue;
    if (!parse_number<unsigned>(message.substr(colon + 1, end - colon - 1))) continue;
    const std::size_t before = message.substr(0, colon).rfind(": ");
    return before == std::string_view::npos ? message : message.substr(before + 2);
  }
  return message;
}

// glibc's __abort_msg points to a size of 4 bytes, and then the text.
std::string libc_message(const StandingProcess& process, const Module& libc) {
  const auto pointer = address_of(libc, "__abort_msg");
  const std::uint64_t message = pointer ? process.word_or_zero(*pointer) : 0;
  if (message == 0) return {};
  const std::string text = process.read_text(message + sizeof(std::uint32_t), kLongestText);
  return std::string{trimmed(without_program(text))};
}

// The end of the Itanium ABI's __cxa_exception, which the thrown object follows. libstdc++ and
// libc++abi differ only in where they keep the first two words.
struct ExceptionHeader {
  static constexpr std::uint64_t kGnu = 0x474e5543'432b2b00;    // "GNUCC++"
  static constexpr std::uint64_t kClang = 0x434c4e47'432b2b00;  // "CLNGC++"
  static constexpr std::uint64_t kClassOffset = 96;

  std::uint64_t gnu_references;
  std::uint64_t clang_references;
  std::uint64_t type;
  std::array<std::uint64_t, 3> functions;
  std::uint64_t next;
  std::int32_t handlers;
  std::array<std::byte, 36> unwinding;
  std::uint64_t vendor_class;
  std::array<std::uint64_t, 3> unwinder;

  [[nodiscard]] bool is_gnu() const { return (vendor_class & ~1ULL) == kGnu; }
  [[nodiscard]] bool is_valid() const { return is_gnu() || (vendor_class & ~1ULL) == kClang; }

  // What std::rethrow_exception throws only points to the object, of another header.
  [[nodiscard]] bool is_dependent() const { return (vendor_class & 1) != 0; }
  [[nodiscard]] std::uint64_t primary_object() const { return is_gnu() ? type : clang_references; }

  // A freed exception keeps its other fields, and the stack may still point to it.
  [[nodiscard]] bool is_alive() const {
    const auto count = static_cast<std::uint32_t>(is_gnu() ? gnu_references : clang_references);
    return count > 0 && count < 1000;
  }
};
static_assert(offsetof(ExceptionHeader, vendor_class) == ExceptionHeader::kClassOffset);

struct Exception {
  std::uint64_t object;
  std::uint64_t type;
};

std::optional<Exception> exception_at(const StandingProcess& process, std::uint64_t address,
                                      ExceptionHeader header) {
  std::uint64_t object = address + sizeof header;
  if (header.is_dependent()) {
    object = header.primary_object();
    const auto primary = process.read<ExceptionHeader>(object - sizeof header);
    if (!primary) return std::nullopt;
    // A primary that was never thrown itself has no class yet.
    const std::uint64_t vendor_class = header.vendor_class;
    header = *primary;
    header.vendor_class = vendor_class;
  }
  return header.is_alive() ? std::optional{Exception{object, header.type}} : std::nullopt;
}

// The runtime keeps it in thread-local storage, which is hard to find from outside. But its frames
// point to the exception too. The one in flight is being handled, and no other one links to it.
std::optional<Exception> find_exception(const StandingProcess& process, const Words& words) {
  constexpr std::uint64_t kTypeOffset = offsetof(ExceptionHeader, type);
  std::set<std::uint64_t> candidates;
  for (const std::uint64_t word : words) {
    const Mapping* mapping = process.mapping_at(word);
    if (mapping == nullptr || !mapping->is_writable || word % 16 != 0) continue;
    candidates.insert({word, word - kTypeOffset, word - ExceptionHeader::kClassOffset,
                       word - sizeof(ExceptionHeader)});
  }
  std::map<std::uint64_t, Exception> handled;
  std::set<std::uint64_t> earlier;
  for (const std::uint64_t address : candidates) {
    const auto header = process.read<ExceptionHeader>(address);
    if (!header || !header->is_valid() || header->handlers == 0) continue;
    const auto exception = exception_at(process, address, *header);
    if (!exception) continue;
    handled.emplace(address, *exception);
    earlier.insert(header->next - (header->is_gnu() ? kTypeOffset : 0));
  }
  std::erase_if(handled, [&](const auto& entry) { return earlier.contains(entry.first); });
  return handled.size() == 1 ? std::optional{handled.begin()->second} : std::nullopt;
}

// A std::type_info is a vtable pointer and a mangled name, with a star if the type is local.
std::string mangled_name(const StandingProcess& process, std::uint64_t type) {
  const std::string name = process.read_text(process.word_or_zero(type + 8), kLongestText);
  return name.starts_with('*') ? name.substr(1) : name;
}

std::string type_name(const StandingProcess& process, std::uint64_t type) {
  constexpr std::string_view kPrefix = "typeinfo name for ";
  const std::string name = display_name("_ZTS" + mangled_name(process, type));
  return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : "an unknown type";
}

// Where the exception keeps a pointer to its text, if it derives from a class that is known to.
std::optional<std::uint64_t> text_field(const StandingProcess& process, Exception exception) {
  constexpr std::size_t kMostClasses = 32;
  std::vector<Exception> classes{exception};
  for (std::size_t index = 0; index < std::min(classes.size(), kMostClasses); ++index) {
    const auto [object, type] = classes[index];
    const std::string name = mangled_name(process, type);
    if (name == "PKc") return object;
    if (name == "St13runtime_error" || name == "St11logic_error") return object + 8;
    const std::string kind =
        mangled_name(process, process.word_or_zero(process.word_or_zero(type) - 8));
    if (kind.ends_with("__si_class_type_infoE")) {
      classes.push_back({object, process.word_or_zero(type + 16)});
    } else if (kind.ends_with("__vmi_class_type_infoE")) {
      const std::size_t count = process.read<std::uint32_t>(type + 20).value_or(0);
      for (const auto [base, flags] : process.read_array<std::array<std::uint64_t, 2>>(
               type + 24, std::min(count, kMostClasses))) {
        const bool is_virtual = (flags & 1) != 0;
        if (!is_virtual) classes.push_back({object + (flags >> 8), base});
      }
    }
  }
  return std::nullopt;
}

// A core::panic::Location is a constant: the file's name and its length, the line and the column.
std::string panic_place_at(const StandingProcess& process, std::uint64_t address) {
  struct Location {
    std::uint64_t file;
    std::uint64_t length;
    std::uint32_t line;
    std::uint32_t column;
  };
  const Mapping* mapping = process.mapping_at(address);
  if (mapping == nullptr || mapping->inode == 0) return {};
  const auto place = process.read<Location>(address);
  if (!place || place->length > kLongestText) return {};
  const std::string file = process.read_text(place->file, place->length);
  return file.ends_with(".rs") ? fmt::format("{}:{}:{}", file, place->line, place->column) : "";
}

// A panic's payload is a &str of two words, or a String of three.
std::string panic_text(const StandingProcess& process, std::uint64_t payload, std::uint64_t size) {
  const Words words = process.read_array<std::uint64_t>(payload, size / 8);
  if (words.size() != size / 8) return {};
  // Versions differ in whether a String's capacity or its pointer comes first.
  return process.read_text(std::max(words[0], words[1]),
                           std::min<std::uint64_t>(words.back(), kLongestText));
}

// The stack has stale pointers to locations too, so this looks for what the panic hook was given: a
// pointer to the payload, which is further up the stack; its vtable; in older versions a message;
// and the location, which other frames of the panic hold as well.
void find_panic(const StandingProcess& process, std::uint64_t sp, const Words& stack,
                bool with_data, CrashMessage& message) {
  constexpr int kLeastHolders = 3;
  for (std::size_t at = 0; at + 3 < stack.size(); ++at) {
    const std::uint64_t payload = stack[at];
    if (payload <= sp + 8 * at || payload >= sp + 8 * stack.size()) continue;
    const Mapping* constants = process.mapping_at(stack[at + 1]);
    if (constants == nullptr || constants->inode == 0) continue;
    const std::uint64_t size = process.word_or_zero(stack[at + 1] + 8);
    if ((size != 16 && size != 24) || process.word_or_zero(stack[at + 1] + 16) != 8) continue;
    for (const std::uint64_t location : {stack[at + 2], stack[at + 3]}) {
      if (std::ranges::count(stack, location) < kLeastHolders) continue;
      message.panic_place = panic_place_at(process, location);
      if (message.panic_place.empty()) continue;
      if (with_data) message.data = panic_text(process, payload, size);
      return;
    }
  }
}

}  // namespace

CrashMessage read_crash_message(const StandingProcess& process, const Stack& stack,
                                const unwind::Registers& registers, bool with_data) {
  CrashMessage message;
  if (!stack.frames.empty()) message.libc = libc_message(process, *stack.frames.front().module);
  if (!message.libc.empty()) return message;

  Words words = process.read_array<std::uint64_t>(registers.sp(), kRuntimeWords);
  find_panic(process, registers.sp(), words, with_data, message);
  if (!message.panic_place.empty()) return message;

  for (unsigned number = 0; number < unwind::kRegisterCount; ++number) {
    words.push_back(registers.get(number).value_or(0));
  }
  if (const auto exception = find_exception(process, words)) {
    message.exception_type = type_name(process, exception->type);
    const auto field = with_data ? text_field(process, *exception) : std::nullopt;
    if (field) message.data = process.read_text(process.word_or_zero(*field), kLongestText);
  }
  return message;
}

}  // namespace profpack
