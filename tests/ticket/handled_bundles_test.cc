// Bundles and links that have been through people's hands.
#include "fixtures.h"
#include "tests/fleet/fixtures.h"

namespace profpack::test {
namespace {

void unpack_new_bundle() {
  write_file("app.log", "started\n");
  const Target program{with_probe({target("grower")})};
  REQUIRE(run({profpack(), "capture", program.id(), "--cpu", "100ms", "--trace", "50ms", "--attach",
               "app.log", "-o", "b.tar"})
              .status == 0);
  shell("mkdir b; tar -C b -xf b.tar");
}

TEST_SUITE("handled_bundles") {
  TEST_CASE("a bundle is whole with its profiles gunzipped, or without its folders") {
    unpack_new_bundle();
    const std::string original = run({profpack(), "show", "b.tar"}).out;
    CHECK_CONTAINS(original, "attachments/app.log");
    shell("zip -qrj flat.zip b; gunzip b/profiles/*; zip -qrj both.zip b");
    for (const char* form : {"flat.zip", "b", "both.zip"}) {
      const Result shown = run({profpack(), "show", form});
      CHECK(shown.status == 0);
      CHECK(shown.err == "");
      CHECK(shown.out == original);
    }
  }

  TEST_CASE("in those forms, a file that is lost or swapped is still damage") {
    unpack_new_bundle();
    shell(R"(gunzip b/profiles/*; cp b/profiles/heap.pb b/profiles/goroutine.pb
             rm b/profiles/mutex.pb; echo more >>b/system/host.txt; zip -qrj flat.zip b)");
    const std::string told = run({profpack(), "show", "flat.zip", "--json"}).out;
    CHECK_CONTAINS(told, "profiles/goroutine.pb.gz: its checksum differs");
    CHECK_CONTAINS(told, "profiles/mutex.pb.gz: it is missing");
    CHECK_CONTAINS(told, "system/host.txt: its checksum differs");
  }

  TEST_CASE("a space that cannot be seen never becomes part of an upload's key") {
    const fleet::Store store;
    const Target program{{target("grower")}};
    for (const char* space : {"\u00a0", "\u202f", "\u2007", "\u3000", "\u2060"}) {
      const std::string url = std::string{"s3://bucket/prefix"} + space;
      write_file("link", url + "\n");
      for (const Arguments& way : {Arguments{"--upload-from", "link"}, {"--upload", url}}) {
        const Result result =
            run(store.client(Arguments{"capture", program.id(), "--cpu", "0"} + way));
        CHECK(result.status == 2);
        CHECK_CONTAINS(result.err, "cannot be seen");
      }
    }
  }
}

}  // namespace
}  // namespace profpack::test
