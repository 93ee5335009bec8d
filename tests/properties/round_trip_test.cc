#include <fstream>

#include "agent/bundle/profile_parser.h"
#include "agent/formats/gzip.h"
#include "agent/formats/text_forms.h"
#include "agent/report/pack.h"
#include "random_profile.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test::properties {
namespace {

pprof::Profile parsed(const std::string& bytes) {
  ProfileQuotas quotas;
  const ParsedProfile profile = parse_profile(bytes, quotas);
  CHECK(profile.gap == "");
  return profile.message;
}

}  // namespace

TEST_SUITE_BEGIN("properties");

TEST_CASE("a profile holds what was put in, and comes back from its encoding byte for byte") {
  const std::string name = each_of({"cpu", "goroutine", "mutex", "heap"});
  for (int seed = 0; seed < repeats(20, 2000); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto [message, table] = random_profile(name, random);
    CHECK((table_of(message) == table));
    const std::string encoded = message.SerializeAsString();
    CHECK((parsed(gzip(encoded)).SerializeAsString() == encoded));
  }
}

TEST_CASE("a profile's stacks, labels and values come back from Go's text") {
  const std::string name = each_of({"goroutine", "mutex", "heap"});
  for (int seed = 0; seed < repeats(20, 2000); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto [message, table] = random_profile(name, random);
    const std::vector<std::int64_t> offsets(message.location_size(), 8);
    const std::string text = to_legacy_text(name, message, offsets);
    CHECK_MESSAGE((table_of(parsed(text)) == table), text);
  }
}

TEST_CASE("a bundle comes back from each compression, and packing it again changes no profile") {
  constexpr std::array kCompressions{Compression::kNone, Compression::kGzip, Compression::kZstd};
  for (int seed = 0; seed < repeats(6, 600); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto [message, table] = random_profile("heap", random);
    const Bundle bundle = pack(input_with("heap", message).contents);
    std::ofstream{"b"} << write_archive(bundle.entries, kCompressions.at(seed % 3));
    const Reading reading = read_contents("b");
    CHECK(reading.damage.empty());
    CHECK((table_of(profile_in(reading.contents, "heap")) == table));
    CHECK(pack(reading.contents).manifest.profiles(0).sha256() ==
          bundle.manifest.profiles(0).sha256());
  }
}

TEST_SUITE_END();

}  // namespace profpack::test::properties
