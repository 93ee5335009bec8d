// The files behind a target's mappings are its own to rewrite and replace.
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "collectors/linux/process.h"
#include "collectors/symbols/module_symbols.h"
#include "repeats.h"
#include "ways.h"

namespace profpack::test::faults {
namespace {

constexpr std::uint64_t kPageBytes = 4096;

Arguments briefly() { return {"--cpu", "20ms", "--cpu-hz", "1000", "--only", "cpu,thread"}; }

// A copy of spinner.so that the program is running, and that belongs to the program's user.
class Library {
 public:
  Library(Child& program, const std::string& name) : path_(fs::absolute(name)) {
    fs::copy_file(target("spinner.so"), path_);
    if (is_root()) REQUIRE(chown(path_.c_str(), Confinement{}.user, Confinement{}.user) == 0);
    file_ = open_at(AT_FDCWD, path_, O_RDWR);
    original_ = read_file_at(AT_FDCWD, path_).value_or("");
    std::memcpy(&header, original_.data(), sizeof header);
    segments.resize(header.e_phnum);
    std::memcpy(segments.data(), &original_[header.e_phoff], sizeof(Elf64_Phdr) * segments.size());
    program.command("load " + path_);
  }

  [[nodiscard]] const std::string& original() const { return original_; }

  // Of a page past all that the file had.
  [[nodiscard]] std::uint64_t spare() const { return (original_.size() | (kPageBytes - 1)) + 1; }

  [[nodiscard]] bool is_code(std::uint64_t offset) const {
    return std::ranges::any_of(segments, [&](const Elf64_Phdr& segment) {
      return (segment.p_flags & PF_X) != 0 && offset - segment.p_offset < segment.p_filesz;
    });
  }

  template <typename Items>
  void write(std::uint64_t offset, const Items& items) const {
    const auto bytes = std::as_bytes(std::span{items});
    REQUIRE(pwrite(file_.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes));
  }

  void resize(std::uint64_t size) const { std::ignore = ftruncate(file_.get(), size); }

  // With `segments` in the spare room, and then `more` bytes of nothing.
  void rewrite_headers(std::uint64_t more) {
    header.e_phoff = spare();
    header.e_phnum = static_cast<Elf64_Half>(segments.size());
    write(0, std::array{header});
    write(spare(), segments);
    resize(spare() + segments.size() * sizeof(Elf64_Phdr) + more);
  }

  Elf64_Ehdr header{};
  std::vector<Elf64_Phdr> segments;

 private:
  std::string path_;
  UniqueFd file_;
  std::string original_;
};

Confinement as_user() { return {.as_ordinary_user = true}; }

// Sparse, so the file costs its maker nothing. Without its note, it is like no other.
void claim_huge_tables(Library& library) {
  constexpr std::uint64_t kHuge = 200 << 20;
  std::erase_if(library.segments, [](const Elf64_Phdr& part) { return part.p_type == PT_NOTE; });
  for (Elf64_Phdr& segment : library.segments) {
    if (segment.p_type == PT_LOAD && segment.p_flags == PF_R && segment.p_offset != 0) {
      segment.p_filesz = kHuge;
    }
  }
  library.header.e_shnum = 0;
  library.rewrite_headers(kHuge);
}

void claim_endless_notes(Library& library) {
  constexpr std::uint64_t kFar = 8 << 20;
  std::erase_if(library.segments, [](const Elf64_Phdr& part) { return part.p_type == PT_NOTE; });
  library.segments.resize(65'000, {.p_type = PT_NOTE, .p_offset = kFar, .p_filesz = kFar});
  library.rewrite_headers(2 * kFar);
}

// A quarter of a gibibyte of zeros, compressed, in place of each debug section.
void claim_packed_debug_data(Library& library) {
  static const std::string packed = [] {
    const std::string zeros(std::size_t{256} << 20, '\0');
    uLongf size = zeros.size() / 100;
    std::string bytes(size, '\0');
    compress2(reinterpret_cast<Bytef*>(bytes.data()), &size,
              reinterpret_cast<const Bytef*>(zeros.data()), zeros.size(), Z_BEST_SPEED);
    return bytes.substr(0, size);
  }();
  std::vector<Elf64_Shdr> sections(library.header.e_shnum);
  const std::string& file = library.original();
  std::memcpy(sections.data(), &file[library.header.e_shoff], sizeof(Elf64_Shdr) * sections.size());
  const std::uint64_t names = sections[library.header.e_shstrndx].sh_offset;
  for (Elf64_Shdr& section : sections) {
    if (!std::string_view{&file[names + section.sh_name]}.starts_with(".debug_")) continue;
    section.sh_flags = SHF_COMPRESSED;
    section.sh_offset = library.spare();
    section.sh_size = sizeof(Elf64_Chdr) + packed.size();
  }
  library.write(library.header.e_shoff, sections);
  library.write(library.spare(), std::array{Elf64_Chdr{ELFCOMPRESS_ZLIB, 0, 256 << 20, 1}});
  library.write(library.spare() + sizeof(Elf64_Chdr), packed);
}

}  // namespace

TEST_SUITE_BEGIN("faults");

TEST_CASE("noise in a mapped file's headers, tables and debug data costs only its own frames") {
  Target program{{target("unruly")}, as_user()};
  const Library library{program, "lib.so"};
  std::mt19937 random;
  for (int round = 0; round < repeats(5, 500); ++round) {
    CAPTURE(round);
    std::string bytes = library.original();
    // Much of the file is padding, so the noise goes where there is something to spoil.
    for (int left = 1 << round % 7; left > 0;) {
      const std::size_t at = random() % bytes.size();
      if (library.is_code(at) || bytes[at] == 0) continue;
      bytes[at] = static_cast<char>(random());
      --left;
    }
    library.write(0, bytes);
    const auto [bundle, peak_mib] = measured_capture(program, briefly());
    CHECK(bundle.profile("goroutine").under("main").total() == 1);
    CHECK(peak_mib < kOrdinaryMib);
  }
}

TEST_CASE("files that claim to be vast cost little") {
  const std::map<std::string, void (*)(Library&)> forgeries{
      {"tables", claim_huge_tables},
      {"notes", claim_endless_notes},
      {"debug data", claim_packed_debug_data}};
  const auto forge = forgeries.at(each_of({"tables", "notes", "debug data"}));
  Target program{{target("unruly")}, as_user()};
  for (int number = 0; number < repeats(6, 60); ++number) {
    Library library{program, "lib" + std::to_string(number) + ".so"};
    forge(library);
  }
  const auto [bundle, peak_mib] = measured_capture(program, {"--cpu", "100ms", "--cpu-hz", "1000"});
  CHECK(bundle.profile("goroutine").under("main").total() == 1);
  CHECK(peak_mib < kOrdinaryMib);
}

TEST_CASE("a file that is cut short while its names are in use yields no more of them") {
  fs::copy_file(target("steady"), "program");
  const UniqueFd file = open_at(AT_FDCWD, "program", O_RDWR);
  Elf64_Ehdr header{};
  read_at(file.get(), 0, bytes_of(header));
  ModuleSymbols symbols{file.get(), "program", [](const std::string&, const auto&) {}};
  CHECK(symbols.lookup(header.e_entry).at(0).name == "_start");
  fs::resize_file("program", 0);
  CHECK(symbols.lookup(header.e_entry).empty());
}

TEST_CASE("a mapped file that shrinks and grows while it is read cannot crash the agent") {
  SKIP_UNLESS(is_long_form(), "tests/run-long");
  const Confinement host{.as_ordinary_user =
                             each_of({"another user's", "the same user's"}) == "the same user's"};
  Target program{{target("unruly")}, as_user()};
  const Library library{program, "lib.so"};
  const auto last_load = std::ranges::max(library.segments, {}, &Elf64_Phdr::p_offset);
  const std::uint64_t kept = (last_load.p_offset | (kPageBytes - 1)) + 1;
  const std::string tail = library.original().substr(std::min(kept, library.original().size()));
  const UniqueFd file = open_at(AT_FDCWD, "lib.so", O_RDWR);
  struct stat before{};
  REQUIRE(fstat(file.get(), &before) == 0);
  // With its time put back, it passes for unchanged.
  const std::jthread meddler{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      library.resize(kept);
      std::this_thread::sleep_for(50us);
      std::ignore = pwrite(file.get(), tail.data(), tail.size(), static_cast<off_t>(kept));
      futimens(file.get(), std::array{before.st_atim, before.st_mtim}.data());
      std::this_thread::sleep_for(200us);
    }
  }};
  for (int round = 0; round < 200; ++round) {
    CHECK(measured_capture(program, briefly(), host).bundle.profile("goroutine").total() == 2);
  }
}

TEST_CASE("whatever takes a mapped file's place is left alone") {
  std::vector<std::string> kinds{"FIFO", "link to a FIFO", "link to another library"};
  if (is_root()) kinds.emplace_back("device");
  const std::string kind = each_of(kinds);
  Target program{{target("unruly")}, as_user()};
  const Library library{program, "lib.so"};
  fs::remove("lib.so");
  REQUIRE(mkfifo("fifo", 0644) == 0);
  for (const char* place : {"lib.so", "lib.so (deleted)"}) {
    if (kind == "FIFO") fs::create_hard_link("fifo", place);
    if (kind == "link to a FIFO") fs::create_symlink("fifo", place);
    if (kind == "link to another library") fs::create_symlink(target("plugin-a.so"), place);
    if (kind == "device")
      REQUIRE(mknod(place, S_IFCHR | 0644, makedev(1, 5)) == 0);  // endless zeros
  }
  // It stays in open() until somebody opens the FIFO for reading.
  Child writer{{"sh", "-c", "echo ready; : >fifo; touch opened"}};
  writer.await_ready();
  await_all_asleep(writer);

  const auto [bundle, peak_mib] = measured_capture(program, briefly());
  CHECK(!fs::exists("opened"));
  CHECK(!Process::open(writer.pid())->has_ended());
  CHECK(bundle.profile("goroutine").under("call_libraries").total() == 1);
  CHECK(!contains(gunzip(bundle.files.at("profiles/cpu.pb.gz")), "work_of_a"));
  CHECK(peak_mib < kOrdinaryMib);
}

TEST_SUITE_END();

}  // namespace profpack::test::faults
