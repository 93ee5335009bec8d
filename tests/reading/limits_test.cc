#include <fmt/format.h>

#include "agent/formats/gzip.h"
#include "servers.h"

namespace profpack::test {
namespace {

std::string repeated(const std::string& piece, std::size_t count) {
  std::string bytes;
  bytes.reserve(piece.size() * count);
  for (std::size_t index = 0; index < count; ++index) bytes += piece;
  return bytes;
}

// With a fraction of the memory that reading it would take.
std::string refusal_in_little_memory(const std::string& path) {
  const Result result = run({profpack(), "show", path}, {.limits = {{RLIMIT_DATA, 200U << 20}}});
  CHECK(result.status == 1);
  return result.err;
}

}  // namespace

TEST_SUITE_BEGIN("reading-limits");

TEST_CASE("what is past a limit is refused before its memory is taken") {
  const std::string zeros = gzip(std::string(16 << 20, '\0'));
  save("bomb.gz", repeated(zeros, 80));
  CHECK_CONTAINS(refusal_in_little_memory("bomb.gz"), "more than 1 GiB");

  shell("truncate -s 2G huge; tar -cSf - huge | zstd >huge.tar.zst");
  CHECK_CONTAINS(refusal_in_little_memory("huge"), "more than 1 GiB");
  CHECK_CONTAINS(refusal_in_little_memory("huge.tar.zst"), "more than 1 GiB");

  save("inner.tar", write_archive(std::array{ArchiveEntry{"heap.pb.gz", repeated(zeros, 40)}},
                                  Compression::kNone));
  CHECK_CONTAINS(refusal_in_little_memory("inner.tar"), "more than 512 MiB");

  save("many.tar", write_archive(std::vector<ArchiveEntry>(10'001, {"a"}), Compression::kZstd));
  CHECK_CONTAINS(refusal_in_little_memory("many.tar"), "more than 10,000 entries");

  save("samples.pb", repeated(repeated({0x12, 0}, 1000), 10'001));
  CHECK_CONTAINS(refusal_in_little_memory("samples.pb"), "more than 10 million samples");

  shell("mkdir b");
  save("b/manifest.json", R"({"format": 1, "processes": [)" + repeated("{},", 600'000) + "{}]}");
  CHECK_CONTAINS(refusal_in_little_memory("b"), "more than a million values");
}

TEST_CASE("inlined frames count wherever their location is used") {
  ProfileBuilder builder{{.sample_types = {{"samples", "count"}}}};
  const std::uint64_t id =
      builder.add_location(0, 1, std::vector<ProfileBuilder::Line>(20'000, {"f"}));
  builder.add_sample(std::vector(20'000, id), std::array<std::int64_t, 1>{1}, {});
  save("deep.pb", std::move(builder).finish().SerializeAsString());
  CHECK_CONTAINS(refusal_of("deep.pb"), "more than 100 million frames");
}

TEST_SUITE_END();

}  // namespace profpack::test
