#include <fcntl.h>

#include <map>

#include "testing.h"

using FuzzTarget = int(const std::uint8_t*, std::size_t);
extern "C" FuzzTarget fuzz_attachment, fuzz_bundle, fuzz_core, fuzz_elf_image, fuzz_perf_record,
    fuzz_proc_text, fuzz_profile, fuzz_quantities, fuzz_region, fuzz_unwind_tables,
    fuzz_lock_memory, fuzz_rpm_database;

namespace profpack::test {

TEST_SUITE_BEGIN("fuzz");

TEST_CASE("each parser keeps its promises on its seeds, whole and cut short") {
  const std::map<std::string, FuzzTarget*> targets{
      {"bundle", fuzz_bundle},           {"elf_image", fuzz_elf_image},
      {"perf_record", fuzz_perf_record}, {"proc_text", fuzz_proc_text},
      {"profile", fuzz_profile},         {"quantities", fuzz_quantities},
      {"region", fuzz_region},           {"unwind_tables", fuzz_unwind_tables},
      {"lock_memory", fuzz_lock_memory}, {"core", fuzz_core},
      {"attachment", fuzz_attachment},   {"rpm_database", fuzz_rpm_database}};
  for (const auto& [name, entry] : targets) {
    FuzzTarget* const try_input = entry;
    for (const auto& seed : fs::directory_iterator{source_file("tests/fuzz/seeds/" + name)}) {
      CAPTURE(seed.path().string());
      const std::string bytes = read_file_at(AT_FDCWD, seed.path()).value_or("");
      REQUIRE(!bytes.empty());
      for (const std::size_t size : {bytes.size(), bytes.size() * 7 / 8, bytes.size() / 2}) {
        const std::vector<std::uint8_t> input{bytes.data(), bytes.data() + size};
        CHECK_NOTHROW(try_input(input.data(), input.size()));
      }
    }
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
