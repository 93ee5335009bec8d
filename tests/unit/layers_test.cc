#include <fstream>

#include "testing.h"

namespace profpack::test {
namespace {

Result check_layers(const fs::path& file, const std::string& include) {
  fs::create_directories(file.parent_path());
  std::ofstream{file} << "#include " << include << "\n";
  fs::create_directories("docs");
  fs::copy_file(source_file("docs/development.md"), "docs/development.md",
                fs::copy_options::skip_existing);
  return run({"sh", "-c", R"(echo "$0" | python3 "$1")", file, source_file("tests/layers.py")});
}

}  // namespace

TEST_SUITE_BEGIN("layers");

TEST_CASE("the linter refuses an include that goes against the layers") {
  CHECK(check_layers("agent/store/a.cc", R"("collectors/base/io.h")").status == 0);
  CHECK(check_layers("agent/store/a.cc", "<linux/futex.h>").status == 0);
  for (const char* include : {R"("agent/server/http.h")", "<agent/server/http.h>", R"("bucket.h")",
                              R"("agent/store/../server/http.h")"}) {
    const Result result = check_layers("agent/store/a.cc", include);
    CHECK(result.status == 1);
    CHECK_CONTAINS(result.err, "agent/store/a.cc:1: agent/store/ may not include");
  }
  CHECK(check_layers("collectors/in_target/probe/a.h", R"("collectors/base/io.h")").status == 1);
  CHECK_CONTAINS(check_layers("agent/new/a.h", "<map>").err, "not in the table");
}

TEST_SUITE_END();

}  // namespace profpack::test
