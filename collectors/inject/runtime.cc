#include "collectors/inject/runtime.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "collectors/base/obstacle.h"
#include "collectors/linux/rights.h"

namespace profpack {
namespace {

using namespace std::string_view_literals;

constexpr auto kFromOutside = "capture without --inject, for every profile but heap and allocs";
constexpr auto kSignalReturn = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"sv;
constexpr std::uint64_t kMaxLoaderStateBytes = 1 << 16;

constexpr std::string_view kHarmlessFunctions = R"(
  accept accept4 clock_gettime clock_nanosleep epoll_pwait epoll_pwait2 epoll_wait gettimeofday kill
  nanosleep pause poll ppoll pselect pthread_mutex_lock pthread_mutex_unlock pthread_sigmask read
  readv recv recvfrom recvmsg sched_yield select send sendmsg sendto sigprocmask sigsuspend sleep
  syscall usleep write writev)";

// The symbols that a module defines for others.
class Exports {
 public:
  explicit Exports(const Image& image)
      : symbols_(read_section(image, ".dynsym")),
        names_(read_section(image, ".dynstr")),
        versions_(read_section(image, ".gnu.version")) {}

  // False for a file whose table cannot be found, and which might therefore define anything.
  [[nodiscard]] bool are_known() const { return !symbols_.empty(); }

  // The symbol's default version.
  [[nodiscard]] std::optional<Elf64_Sym> find(std::string_view name) const {
    constexpr Elf64_Half kNotDefaultVersion = 0x8000;
    const std::string_view names{reinterpret_cast<const char*>(names_.data()), names_.size()};
    const auto symbols = unwind::MemoryView::of(symbols_);
    const auto versions = unwind::MemoryView::of(versions_);
    for (std::size_t index = 0;
         const auto symbol = symbols.read<Elf64_Sym>(index * sizeof(Elf64_Sym)); ++index) {
      const std::size_t end = symbol->st_name + name.size();
      if (symbol->st_shndx != SHN_UNDEF && end < names.size() && names[end] == '\0' &&
          names.substr(symbol->st_name, name.size()) == name &&
          (versions.read<Elf64_Half>(index * sizeof(Elf64_Half)).value_or(0) &
           kNotDefaultVersion) == 0) {
        return symbol;
      }
    }
    return std::nullopt;
  }

 private:
  static std::vector<std::byte> read_section(const Image& image, std::string_view name) {
    constexpr std::uint64_t kMaxBytes = 1 << 26;
    const unwind::AddressRange range = image.section_named(name);
    return range.size() <= kMaxBytes ? image.read(range) : std::vector<std::byte>{};
  }

  std::vector<std::byte> symbols_;
  std::vector<std::byte> names_;
  std::vector<std::byte> versions_;
};

struct Library {
  const Module* module;
  Exports exports;
};

void check_architecture(const Process& process) {
  Elf64_Ehdr header{};
  const UniqueFd program = reopen_regular(process.open_file("exe", O_PATH), O_RDONLY);
  if (read_at(program.get(), 0, bytes_of(header)) == 0) {
    throw Unavailable{"its program may not be read", Rights::own().remedy_to_inspect()};
  }
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    throw Unavailable{"it is a program for another architecture than x86-64", kFromOutside};
  }
}

bool has_interpreter(const Process& process) {
  std::array<Elf64_auxv_t, 64> entries{};
  read_at(process.open_file("auxv", O_RDONLY).get(), 0, bytes_of(entries));
  return std::ranges::any_of(entries, [](const Elf64_auxv_t& entry) {
    return entry.a_type == AT_BASE && entry.a_un.a_val != 0;
  });
}

std::vector<Library> libraries_of(const Process& process, const AddressSpace& space) {
  std::vector<Library> libraries;
  std::set<std::uint64_t> biases;
  for (const Mapping& mapping : process.mappings()) {
    const Module* module = mapping.is_executable ? space.find(mapping.start) : nullptr;
    if (module == nullptr || !module->image || !biases.insert(module->bias).second) continue;
    std::ignore = module->image->unwind_tables();  // now, and not while a thread stands still
    libraries.push_back({module, Exports{*module->image}});
  }
  return libraries;
}

std::vector<const Library*> defining(const std::vector<Library>& libraries, std::string_view name) {
  std::vector<const Library*> found;
  for (const Library& library : libraries) {
    if (library.exports.find(name)) found.push_back(&library);
  }
  return found;
}

const Library& find_glibc(const std::vector<Library>& libraries) {
  const auto found = defining(libraries, "gnu_get_libc_version");
  if (found.size() > 1) throw Unavailable{"it has loaded several copies of glibc", kRestartRemedy};
  if (found.empty()) {
    if (std::ranges::any_of(libraries, [](const Library& library) {
          return file_name_of(library.module->path) == "libc.so.6" && !library.exports.are_known();
        })) {
      throw Unavailable{"its libc has been replaced on disk",
                        geteuid() != 0 ? "run profpack as root" : kRestartRemedy};
    }
    throw Unavailable{"it uses another libc than glibc", kFromOutside};
  }
  if (!found.front()->exports.find("GLIBC_2.28")) {
    throw Unavailable{"its glibc is older than 2.28, which injection needs", kRestartRemedy};
  }
  return *found.front();
}

[[noreturn]] void throw_unfamiliar(std::string_view what) {
  throw Unavailable{fmt::format("its glibc is unfamiliar, as {} cannot be found", what),
                    kRestartRemedy};
}

template <typename Function>
void locate(Function*& function, const Library& library, std::string_view name) {
  const auto symbol = library.exports.find(name);
  if (!symbol) throw_unfamiliar(name);
  function = reinterpret_cast<Function*>(library.module->bias + symbol->st_value);
}

// Empty if there is no such function.
unwind::AddressRange code_of(const Library& library, std::string_view name) {
  const Elf64_Sym symbol = library.exports.find(name).value_or(Elf64_Sym{});
  const std::uint64_t start = library.module->bias + symbol.st_value;
  return {start, start + symbol.st_size};
}

// `threads` is the library that has the locks' functions, if any does.
loader::Libc functions_of(const Library& libc, const Library* threads) {
  loader::Libc functions{};
  if (libc.exports.find("dlopen")) {
    locate(functions.dlopen, libc, "dlopen");
    locate(functions.dlsym, libc, "dlsym");
    locate(functions.dlerror, libc, "dlerror");
  } else {  // libdl may not be loaded, but libc has these for its own use
    locate(functions.dlopen, libc, "__libc_dlopen_mode");
    locate(functions.dlsym, libc, "__libc_dlsym");
  }
  if (threads != nullptr) {
    locate(functions.try_lock, *threads, "pthread_mutex_trylock");
    locate(functions.unlock, *threads, "pthread_mutex_unlock");
  }
  locate(functions.errno_location, libc, "__errno_location");
  locate(functions.register_atfork, libc, "__register_atfork");
  const auto error_number = libc.exports.find("errno");
  const auto message = libc.exports.find("__libc_dlerror_result");
  if (error_number && message) {
    functions.dlerror_from_errno =
        static_cast<std::int64_t>(message->st_value - error_number->st_value);
  }
  return functions;
}

// The locks' offset differs between builds, but they are the only recursive mutexes, two or three
// in a row.
void find_loader_locks(const Library& loader, const UniqueFd& memory, loader::Libc& functions) {
  const Elf64_Sym symbol = loader.exports.find("_rtld_global").value_or(Elf64_Sym{});
  const std::uint64_t start = loader.module->bias + symbol.st_value;
  std::vector<std::byte> state(std::min(symbol.st_size, kMaxLoaderStateBytes));
  state.resize(read_at(memory.get(), start, state));

  std::vector<std::uint64_t> found;
  pthread_mutex_t lock{};
  for (std::size_t at = 0; at + sizeof lock <= state.size(); at += alignof(pthread_mutex_t)) {
    std::memcpy(&lock, &state[at], sizeof lock);
    const auto& fields = lock.__data;
    if (fields.__kind == PTHREAD_MUTEX_RECURSIVE && fields.__spins == 0 &&
        fields.__list.__prev == nullptr && fields.__list.__next == nullptr) {
      found.push_back(start + at);
    }
  }
  std::erase_if(found, [all = found](std::uint64_t place) {  // a lone one is a count that reads 1
    return std::ranges::count(all, place - sizeof lock) == 0 &&
           std::ranges::count(all, place + sizeof lock) == 0;
  });
  if (found.size() != 2 && found.size() != 3) throw_unfamiliar("the loader's locks");
  functions.loader_locks = reinterpret_cast<pthread_mutex_t*>(found.front());
  functions.loader_lock_count = static_cast<int>(found.size());
}

// Null if it is not loaded.
const Library* named(const std::vector<Library>& libraries, std::string_view stem) {
  const auto found = std::ranges::find_if(libraries, [&](const Library& library) {
    const std::string_view name = file_name_of(library.module->path);
    return name.starts_with(fmt::format("{}.so", stem)) ||
           name.starts_with(fmt::format("{}-2.", stem));
  });
  return found != libraries.end() ? &*found : nullptr;
}

std::uint64_t find_code(const Module& module, std::string_view code) {
  const auto text = module.image->read({module.start - module.bias, module.end - module.bias});
  const auto* at =
      static_cast<const std::byte*>(memmem(text.data(), text.size(), code.data(), code.size()));
  if (at == nullptr) throw_unfamiliar("its code for system calls");
  return module.start + (at - text.data());
}

}  // namespace

Runtime::Runtime(const Process& process, const AddressSpace& space, const UniqueFd& memory) {
  check_architecture(process);
  const std::vector<Library> libraries = libraries_of(process, space);
  const std::string path{
      without_deleted_suffix(read_link_at(process.folder(), process.path_of("exe")).value_or(""))};
  const auto own = std::ranges::find(libraries, path,
                                     [](const Library& library) { return library.module->path; });
  if (own != libraries.end()) program = own->module->image.get();
  const auto loaders = defining(libraries, "_rtld_global");
  const bool is_run_by_loader = !loaders.empty() && loaders.front()->module->image.get() == program;
  if (!has_interpreter(process) && !is_run_by_loader) {
    throw Unavailable{"it is statically linked", "link it dynamically"};
  }
  const Library& glibc = find_glibc(libraries);
  if (loaders.size() != 1) throw_unfamiliar("its loader");
  if (!defining(libraries, "__sanitizer_set_report_path").empty()) {
    throw Unavailable{"it has a sanitizer", "build it without one"};
  }

  const bool is_whole = glibc.exports.find("pthread_create").has_value();
  const Library* threads = is_whole ? &glibc : named(libraries, "libpthread");
  if (threads == nullptr && process.threads().size() > 1) throw_unfamiliar("its libpthread");
  loader = {loaders.front()->module->image.get()};
  if (const Library* libdl = named(libraries, "libdl")) loader.insert(libdl->module->image.get());
  for (const Library& library : libraries) {
    const bool may_allocate = !library.exports.are_known() || library.exports.find("malloc");
    if (may_allocate && &library != &glibc) allocators.insert(library.module->image.get());
  }
  for (const Library* part : std::set{&glibc, threads != nullptr ? threads : &glibc}) {
    libc.insert(part->module->image.get());
    signal_returns.insert(find_code(*part->module, kSignalReturn));
    for (const std::string_view name : words_of(kHarmlessFunctions)) {
      harmless_functions.push_back(code_of(*part, name));
    }
  }
  frames_below_main = is_whole ? 2 : 1;
  fork = code_of(glibc, "fork");
  system_call = find_code(*glibc.module, "\x0f\x05\xc3"sv);
  signal_return = find_code(*glibc.module, kSignalReturn);
  functions = functions_of(glibc, threads);
  find_loader_locks(*loaders.front(), memory, functions);
}

}  // namespace profpack
