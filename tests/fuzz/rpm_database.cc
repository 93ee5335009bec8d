// rpm's databases and headers. An input is one file, or two with a line of "--" between them.
// rpm_seeds.py makes whole databases to start from.
#include "collectors/system/rpm_database.h"

#include "collectors/system/rpm_header.h"
#include "fuzz_target.h"

namespace profpack::fuzz {
namespace {

void check_header(std::string_view bytes) try {
  const RpmHeader header = parse_rpm_header(bytes, {"shop"});
  MUST_HOLD(header.files.size() <= bytes.size());
  for (const RpmHeader::File& file : header.files) {
    MUST_HOLD(file.name == "shop" && file.folder.find('\0') == std::string::npos);
  }
} catch (const std::runtime_error&) {
  return;
}

// There is no deadline, so that a loop in the pages shows as a hang.
void check_database(const auto& open, std::string_view first, std::string_view second) try {
  const auto database = open(DatabaseFile{file_with(first), Clock::time_point::max()},
                             DatabaseFile{file_with(second), Clock::time_point::max()});
  for (const std::uint32_t number : database->candidates("shop")) {
    const std::string header = database->header(number);
    MUST_HOLD(header.size() <= first.size() + second.size());
    check_header(header);
  }
  MUST_HOLD(!database->has_changed());
} catch (const std::runtime_error&) {
  return;
}

}  // namespace

FUZZ_TARGET(rpm_database, input) {
  constexpr std::string_view kSeparator = "\n--\n";
  const std::string_view first = input.substr(0, input.find(kSeparator));
  const std::string_view second =
      input.substr(std::min(first.size() + kSeparator.size(), input.size()));
  check_header(input);
  check_database(open_sqlite_rpm_database, first, second);
  check_database(open_berkeley_rpm_database, first, second);
}

}  // namespace profpack::fuzz
