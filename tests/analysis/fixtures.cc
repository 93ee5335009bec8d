#include "fixtures.h"

#include <fcntl.h>

#include <fstream>
#include <map>

#include "agent/formats/profile_builder.h"

namespace profpack::test::analysis {

ProfileShape cpu_shape(std::chrono::seconds window) {
  return {.sample_types = {{"samples", "count"}, {"cpu", "nanoseconds"}},
          .period_type = {"cpu", "nanoseconds"},
          .period = 10'000'000,
          .duration = window};
}

void write_profile(const std::string& path, const ProfileShape& shape,
                   const std::vector<Row>& rows) {
  ProfileBuilder builder{shape};
  std::vector<std::string> names;
  for (const Row& row : rows) {
    std::vector<std::uint64_t> locations(row.stack.size());
    std::ranges::transform(row.stack, locations.begin(), [&](const std::string& name) {
      names.push_back(name);
      const std::string stand_in = "function " + std::to_string(names.size());
      return builder.add_location(0, names.size(),
                                  std::array{ProfileBuilder::Line{stand_in, stand_in}});
    });
    builder.add_sample(locations, row.values, {});
  }
  pprof::Profile profile = std::move(builder).finish();
  for (const pprof::Function& function : profile.function()) {
    profile.set_string_table(static_cast<int>(function.name()), names.at(function.id() - 1));
  }
  std::ofstream{path} << profile.SerializeAsString();
}

Result command(const Arguments& arguments, const Confinement& confinement) {
  return run(Arguments{profpack()} + arguments, confinement);
}

std::string output_of(const Arguments& arguments) {
  const Result result = command(arguments);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return result.out;
}

std::string shell(const std::string& script) {
  const Result result = run({"sh", "-ec", script});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return result.out;
}

void capture_to(const std::string& path, const Child& target, const Arguments& options) {
  output_of(Arguments{"capture", target.id(), "-o", path} + options);
}

void cut_short(const std::string& from, const std::string& entry, const std::string& to) {
  constexpr std::size_t kIntoItsData = 512 + 20;
  const std::string archive = read_file_at(AT_FDCWD, from).value_or("");
  const std::size_t header = archive.find(entry);
  REQUIRE(header != std::string::npos);
  std::ofstream{to} << archive.substr(0, header + kIntoItsData);
}

}  // namespace profpack::test::analysis
