#include <fmt/format.h>

#include "agent/report/pack.h"
#include "servers.h"

namespace profpack::test {
namespace {

constexpr const char* kAllSeven =
    "cpu:ok goroutine:ok block:ok mutex:ok heap:ok allocs:ok threadcreate:ok";

// Written by the first version. It must open whole for ever, so it is never made again.
std::string first_bundle() { return source_file("tests/reading/format-1.tar.gz"); }

void unpack_first_bundle() { shell("mkdir b; tar -xf " + first_bundle() + " -C b"); }

std::string damage_of(const Reading& reading) {
  return fmt::format("{}", fmt::join(reading.damage, "\n"));
}

void check_same(const Reading& reading, const Contents& expected) {
  CHECK(damage_of(reading) == "");
  CHECK(statuses(reading.contents) == statuses(expected));
  CHECK(reading.contents.manifest.start() == expected.manifest.start());
  for (const auto& [name, stored] : expected.profiles) {
    CHECK(entry_of(reading.contents, name).total() == entry_of(expected, name).total());
    CHECK(reading.contents.profiles.at(name).opaque == stored.opaque);
  }
  REQUIRE(reading.contents.files.size() == expected.files.size());
  CHECK(reading.contents.files.at(0).bytes == expected.files.at(0).bytes);
}

}  // namespace

TEST_SUITE_BEGIN("reading-bundles");

TEST_CASE("a bundle from the first version opens whole") {
  const OpenedBundle opened = OpenedBundle::from_file(first_bundle());
  const Reading reading = read_contents(first_bundle());
  const Contents& contents = reading.contents;
  CHECK(damage_of(reading) == "");
  CHECK(statuses(contents) == kAllSeven + std::string{" trace:ok"});
  CHECK(contents.manifest.host() == "example");
  CHECK(contents.manifest.tags().at("env") == "test");
  CHECK(contents.manifest.processes(0).name() == "xz");
  CHECK(contents.files.at(0).bytes == opened.files.at("threads.txt"));
  for (const auto& [name, stored] : contents.profiles) {
    const std::string& bytes = opened.files.at(profile_path(name));
    const bool is_unchanged = stored.message ? stored.message->SerializeAsString() == gunzip(bytes)
                                             : stored.opaque == bytes;
    CHECK_MESSAGE(is_unchanged, name);
  }
}

TEST_CASE("a fresh capture is read in each compression, and can be packed again") {
  const Target parked{with_probe({target("parked")})};
  for (const std::string file : {"b.tar", "b.tar.gz", "b.tar.zst"}) {
    REQUIRE(run({profpack(), "capture", parked.id(), "--cpu", "0", "-o", file}).status == 0);
    const Reading reading = read_contents(file);
    CHECK(damage_of(reading) == "");
    CHECK(reading.contents.manifest.processes(0).pid() == parked.pid());
    save("again.tar", write_archive(pack(reading.contents).entries, Compression::kNone));
    CHECK(shell("tar -tf again.tar") == shell("tar -tf " + file));
    check_same(read_contents("again.tar"), reading.contents);
  }
}

TEST_CASE("an unpacked or repacked bundle reads the same") {
  const Contents expected = read_contents(first_bundle()).contents;
  unpack_first_bundle();
  shell("echo fork >b/._manifest.json; echo fork >b/profiles/._cpu.pb.gz; echo x >b/.DS_Store");
  for (const std::string repack :
       {"cp -r b out", "mkdir out; cp -r b out/; truncate -s 5G out/b/core", "tar -cf out b",
        "tar -czf out -C b .", "tar -cJf out --format=pax b", "tar -cjf out b",
        "find b -type f | sort -r | tar -cf out -T -", "zip -qr out.zip b; mv out.zip out",
        "cp -r b 'Kundé 7'; zip -qr - Kund* | cat >out",
        "tar -czf b.tar.gz b; zip -q - b.tar.gz >out"}) {
    INFO(repack);
    shell("rm -rf out; " + repack);
    check_same(read_contents("out"), expected);
  }
  shell("mkdir two; cp -r b two/monday; cp -r b two/friday");
  CHECK_CONTAINS(refusal_of("two"), "holds 2 bundles");
}

TEST_CASE("wherever a bundle is cut, it says so, and yields only what is whole") {
  const Contents whole = read_contents(first_bundle()).contents;
  for (const std::string command : {"cat ", "zcat "}) {
    std::string bytes = shell(command + first_bundle());
    if (command == "zcat ") bytes.resize(bytes.find_last_not_of('\0'));
    std::size_t most = 0;
    for (std::size_t size = 0; size < bytes.size(); size += 256) {
      INFO(command, size);
      save("cut", bytes.substr(0, size));
      if (most == 0 && refusal_of("cut").starts_with("cannot read")) continue;
      const Reading reading = read_contents("cut");
      CHECK(!reading.damage.empty());
      CHECK(reading.contents.profiles.size() >= most);
      most = reading.contents.profiles.size();
      for (const auto& [name, stored] : reading.contents.profiles) {
        if (stored.message)
          CHECK(entry_of(reading.contents, name).total() == entry_of(whole, name).total());
      }
    }
    CHECK(most == whole.profiles.size());
  }
}

TEST_CASE("a changed, spoilt or missing entry is named, and the others are kept") {
  unpack_first_bundle();
  shell(
      "tar -cf packed.tar b; cd b/profiles; cp heap.pb.gz allocs.pb.gz; "
      "truncate -s 50 cpu.pb.gz; rm mutex.pb.gz; ln -sf heap.pb.gz block.pb.gz");
  const Reading reading = read_contents("b");
  CHECK(statuses(reading.contents) ==
        "cpu:failed goroutine:ok block:failed mutex:failed heap:ok allocs:partial "
        "threadcreate:ok trace:ok");
  CHECK(reading.contents.profiles.size() == 5);
  CHECK_CONTAINS(damage_of(reading), "profiles/allocs.pb.gz: its checksum differs");
  CHECK_CONTAINS(damage_of(reading), "profiles/mutex.pb.gz: it is missing");

  shell("rm -r b; tar -xf packed.tar; echo '{' >b/manifest.json");
  const Reading unlisted = read_contents("b");
  CHECK(unlisted.contents.profiles.size() == 8);
  CHECK_CONTAINS(damage_of(unlisted), "not a manifest");
  shell("rm b/manifest.json");
  CHECK(damage_of(read_contents("b")) == "its manifest is missing");
}

TEST_CASE("a changed text file is named") {
  save("b.tar",
       write_archive(pack(read_contents(first_bundle()).contents).entries, Compression::kNone));
  shell("mkdir b; tar -xf b.tar -C b; echo edited >>b/threads.txt");
  CHECK(damage_of(read_contents("b")) == "threads.txt: its checksum differs from the manifest's");
}

TEST_CASE("new keys are passed over, and a new format is refused") {
  unpack_first_bundle();
  shell(R"(sed -i 's/"format": 1/"novel": [{"a": 1}], &/' b/manifest.json; echo new >b/novel.txt)");
  CHECK(damage_of(read_contents("b")) == "");
  save("b/manifest.json", R"({"format": 2, "version": "9.0", "profiles": "elsewhere"})");
  CHECK_CONTAINS(refusal_of("b"), "format 2, from profpack 9.0");
}

TEST_CASE("a manifest's paths open nothing, and its text is made harmless") {
  unpack_first_bundle();
  shell("cp b/profiles/heap.pb.gz outside.pb.gz");
  save("b/manifest.json", R"({"format": 1, "host": "\u001b[2J", "tags": {"\n": "\u009b"},
    "checksums": {"../evil": "0"}, "profiles": [
      {"name": "heap", "status": "ok", "path": "../outside.pb.gz"},
      {"name": "../cpu", "status": "ok", "path": "profiles/cpu.pb.gz"}]})");
  shell("echo x >evil; tar -cPf b.tar -C b . ../evil");
  for (const std::string input : {"b", "b.tar"}) {
    const Reading reading = read_contents(input);
    const manifest::Manifest& manifest = reading.contents.manifest;
    CHECK(statuses(reading.contents) == "heap:failed");
    CHECK(reading.damage.size() == 3);
    CHECK(reading.contents.files.size() == 1);
    CHECK(manifest.host() == "\\x1b[2J");
    CHECK(manifest.tags().at("\\x0a") == "\\xc2\\x9b");
    CHECK(manifest.processes_size() == 1);
  }
}

TEST_CASE("a bundle from influxd has pprof's totals") {
  const Influxd influxd;
  download(influxd.url + "/debug/pprof/all?cpu=true&seconds=1", "profiles.tar.gz");
  const Reading reading = read_contents("profiles.tar.gz");
  CHECK(damage_of(reading) == "");
  REQUIRE(statuses(reading.contents) == "cpu:ok goroutine:ok block:ok mutex:ok heap:ok");
  CHECK(reading.contents.manifest.processes(0).name() == "influxd");
  CHECK(reading.contents.files.at(0).path == "system/shards.txt");
  CHECK(total_under(message_of(reading.contents, "goroutine"), "main.main") == 1);
  shell("tar -xf profiles.tar.gz");
  for (const auto& [name, stored] : reading.contents.profiles) {
    check_totals(message_of(reading.contents, name), name + ".txt");
  }
}

TEST_CASE("a bundle laid out as InfluxDB 2 does keeps its order and its Go trace") {
  const ProfilingServer server = go_server();
  for (const std::string name : {"goroutine", "block", "mutex", "heap", "allocs", "threadcreate"}) {
    download(server.url() + "/debug/pprof/" + name, profile_path(name));
  }
  download(server.url() + "/debug/pprof/profile?seconds=1", profile_path("cpu"));
  download(server.url() + "/debug/pprof/trace?seconds=0.01", profile_path("trace"));
  shell("tar -cf all.tar --mtime=@0 profiles/*");
  const Reading reading = read_contents("all.tar");
  CHECK(damage_of(reading) == "");
  CHECK(statuses(reading.contents) == kAllSeven + std::string{" trace:ok"});
  CHECK(reading.contents.profiles.at("trace").opaque == shell("cat profiles/trace.pb.gz"));
  CHECK(reading.contents.manifest.start() < reading.contents.manifest.end());
  CHECK(total_under(message_of(reading.contents, "cpu"), "main.spin") > 0);
  check_totals(message_of(reading.contents, "cpu"), profile_path("cpu"));
}

TEST_SUITE_END();

}  // namespace profpack::test
