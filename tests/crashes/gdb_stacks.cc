#include "tests/crashes/gdb_stacks.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "collectors/base/text.h"
#include "collectors/code/call_graph.h"
#include "collectors/code/image.h"
#include "tests/crashes/cores.h"

namespace profpack::test {
namespace {

using Addresses = std::vector<std::uint64_t>;
constexpr std::size_t kComparedFrames = 100;

std::map<std::string, Addresses> stacks_by_gdb(const std::string& program) {
  // With debug information, gdb would add frames for inlined calls and tail calls.
  run({"strip", "--strip-debug", "-o", "without-lines", program});
  const Result gdb = run(
      kGdb + Arguments{"-ex", "set backtrace past-main on", "-ex",
                       fmt::format("thread apply all frame apply {} -q p/x $pc", kComparedFrames),
                       "without-lines", "crashed"});
  std::map<std::string, Addresses> stacks;
  std::string tid;
  for (std::string_view line : words_of(gdb.out, "\n")) {
    if (line.starts_with("Thread ")) {
      line.remove_prefix(line.find("LWP ") + 4);
      tid = take_word(line, " )");
    } else if (line.starts_with('$')) {
      const auto pc = parse_number<std::uint64_t>(line.substr(line.find("0x")), 16);
      if (pc != 0) stacks[tid].push_back(pc.value_or(0));  // a null call has no frame
    }
  }
  return stacks;
}

bool is_at_tail_call(const pprof::Profile& profile, const pprof::Location& location) {
  const auto& code = profile.mapping(static_cast<int>(location.mapping_id() - 1));
  const std::string& path = profile.string_table(static_cast<int>(code.filename()));
  const auto image = Image::load(open_for_reading(AT_FDCWD, path, 0), FileRoot::of(nullptr));
  const auto bias =
      image ? image->bias_of({code.memory_start(), code.memory_limit(), code.file_offset()})
            : std::nullopt;
  return bias && image->calls().is_tail_call_frame(location.address() - *bias);
}

}  // namespace

void check_agrees_with_gdb(const Contents& contents, const std::string& program) {
  const auto theirs = stacks_by_gdb(program);
  const pprof::Profile& profile = *message_of(contents, "goroutine");
  REQUIRE(std::cmp_equal(profile.sample_size(), theirs.size()));
  for (const pprof::Sample& sample : profile.sample()) {
    const auto tid = std::ranges::find_if(sample.label(), [&](const pprof::Label& label) {
      return profile.string_table(static_cast<int>(label.key())) == "tid";
    });
    const Addresses& expected = theirs.at(profile.string_table(static_cast<int>(tid->str())));
    std::size_t depth = 0;
    for (const std::uint64_t id : sample.location_id()) {
      if (depth == kComparedFrames) break;
      const auto& location = profile.location(static_cast<int>(id - 1));
      // A caller's address is inside its call.
      if (depth < expected.size() && expected[depth] - location.address() <= 1) {
        ++depth;
      } else {
        CHECK(is_at_tail_call(profile, location));
      }
    }
    CHECK(depth == expected.size());
  }
}

}  // namespace profpack::test
