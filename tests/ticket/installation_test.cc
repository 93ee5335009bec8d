// What a target was installed from, and the room that it has on its disks.
#include <fmt/format.h>

#include "collectors/system/packages.h"
#include "fixtures.h"

namespace profpack::test {
namespace {

void build_shop(const std::string& version) {
  write_file("shop.c", fmt::format(R"(
      #include <unistd.h>
      __attribute__((section(".note.package"), used, aligned(4))) static const struct {{
        unsigned name_size, size, type; char owner[4], json[64];
      }} note = {{4, 64, 0xcafe1a7e, "FDO", "{{\"type\":\"rpm\",\"name\":\"shop\",\"version\":\"{}\"}}"}};
      int main(void) {{ char byte; write(1, "ready\n", 6); return read(0, &byte, 1); }})",
                                   version));
  shell("cc -w shop.c -o new; mv new shop");
}

// The holder, with a file open for writing on a tmpfs that only it sees.
struct OnSmallDisk : Target {
  OnSmallDisk()
      : Target(Arguments{"unshare", "-m", "sh", "-ec", R"(
            mkdir MARKER; mount -t tmpfs -o size=4m,nr_inodes=50 none MARKER; exec "$@")",
                         "sh"} +
               holder()) {
    command("write_to MARKER/log");
  }

  void run_there(const std::string& script) const {
    shell(fmt::format("cd /proc/{}/cwd/MARKER; {}", pid(), script));
  }
};

TEST_SUITE("installation") {
  TEST_CASE("a program and its libraries have the packages that dpkg knows") {
    SKIP_UNLESS(fs::exists("/var/lib/dpkg/status"), "dpkg");
    const auto package = [](const std::string& name) {
      return shell("dpkg-query -W -f '${Package} ${Version}\n' " + name +
                   " | head -1 | tr -d '\n'");
    };
    const Target program{{"/bin/dash", "-c", "echo ready; read line"}};
    const Found found = found_in(program);
    CHECK(found.manifest.processes(0).package() == package("dash"));
    CHECK_CONTAINS(found.bundle.files.at("summary.txt"), "from " + package("dash"));
    CHECK_CONTAINS(found.bundle.files.at("system/modules.txt"),
                   "/libc.so.6  (" + package("libc6") + ")\n");
    CHECK(!found.has("changed_code"));
  }

  TEST_CASE("an upgraded program is told to be replaced, and keeps the version that runs") {
    build_shop("1.2-3");
    const Target program{{"./shop"}};
    CHECK(!found_in(program).has("changed_code"));
    build_shop("2.0-1");
    const Found found = found_in(program);
    CHECK(found.manifest.processes(0).package() == "shop 1.2-3");
    CHECK(found.only("changed_code").text() ==
          "changed on disk: shop was replaced since the start");
    CHECK(found.alarms() == "");
    fs::remove("shop");
    CHECK_CONTAINS(found_in(program).bundle.files.at("system/modules.txt"),
                   "/shop  (shop 1.2-3, deleted since the start)\n");
  }

  TEST_CASE("a library from before a chroot does not get the version of the one in the new root") {
    SKIP_UNLESS(is_root(), "root");
    shell(R"sh(libc=$(realpath "$(cc -print-file-name=libc.so.6)"); install -D /dev/null "jail$libc"
             echo "$libc" | install -D /dev/stdin jail/var/lib/dpkg/info/other.list
             printf 'Package: other\nVersion: 9.9\n' >jail/var/lib/dpkg/status
             cc -w -xc - -o jailed <<<'main() { chroot("jail"); write(1, "ready\n", 6); pause(); }')sh");
    const Target program{{"./jailed"}};
    CHECK_CONTAINS(found_in(program).bundle.files.at("system/modules.txt"), "/libc.so.6\n");
  }

  TEST_CASE("apk's database gives a file's package, whether or not /lib is a link") {
    const std::string text =
        "P:musl\nV:1.2.5-r0\nF:lib\nR:ld-musl.so.1\n\nP:redis\nV:7.2.5-r0\nF:etc\nR:redis\n"
        "F:usr/bin\nR:redis-server\n";
    CHECK(parse_apk_database(text,
                             {"/usr/lib/ld-musl.so.1", "/usr/bin/redis-server", "/bin/redis"}) ==
          PackagesByPath{{"/usr/lib/ld-musl.so.1", "musl 1.2.5-r0"},
                         {"/usr/bin/redis-server", "redis 7.2.5-r0"}});
  }

  TEST_CASE("a file system that the target writes to is an alarm when its space runs out") {
    SKIP_UNLESS(is_root(), "root");
    const OnSmallDisk program;
    program.run_there("fallocate -l 1M log");
    const Found roomy = found_in(program);
    CHECK_CONTAINS(roomy.bundle.files.at("system/disks.txt"), "3.00 MiB of 4.00 MiB free");
    CHECK_CONTAINS(roomy.bundle.files.at("system/disks.txt"), "48 of 50 free");
    CHECK(roomy.alarms() == "");

    program.run_there("fallocate -l 4M log; rm log");
    const Found full = found_in(program);
    CHECK(full.only("disk_full").severity() == "critical");
    CHECK_CONTAINS(full.only("disk_full").text(), "out of space: the tmpfs on device");
    CHECK_CONTAINS(evidence_of(full.only("disk_full")), "deleted files keep their room");
    CHECK(members_with(full.bundle, "MARKER") == "");
    CHECK_CONTAINS(found_in(program, {"--with-data"}).only("disk_full").text(), "/MARKER has 0");
  }

  TEST_CASE("it is an alarm too when its inodes run out") {
    SKIP_UNLESS(is_root(), "root");
    const OnSmallDisk program;
    program.run_there("touch {1..48}");
    const manifest::Finding finding = found_in(program).only("disk_full");
    CHECK_CONTAINS(finding.text(), "out of inodes");
    CHECK_CONTAINS(finding.text(), "has 0 of 50 free");
  }
}

}  // namespace
}  // namespace profpack::test
