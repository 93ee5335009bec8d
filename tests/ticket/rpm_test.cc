// Packages from databases that rpm itself has written, in a root of the test's own.
#include <fcntl.h>
#include <fmt/format.h>

#include "collectors/system/packages.h"
#include "fixtures.h"

namespace profpack::test {
namespace {

constexpr const char* kRpm = R"(rpm --root "$PWD/root" --dbpath /var/lib/rpm)";
constexpr const char* kShop = "/usr/bin/shop";

// `script` makes the files, in the package's root. They all get that time.
void install(const std::string& name, const std::string& version, const std::string& script,
             const std::string& options = "-U", int time = 1'000'000'000) {
  const std::size_t colon = version.find(':');
  const bool has_epoch = colon != std::string::npos;
  write_file("package.spec",
             fmt::format("Name: {}\n{}\nVersion: {}\nRelease: 3.el9\nSummary: -\nLicense: -\n"
                         "AutoReqProv: no\n%description\n%files -f %{{_topdir}}/files\n",
                         name, has_epoch ? "Epoch: " + version.substr(0, colon) : "",
                         version.substr(has_epoch ? colon + 1 : 0)));
  shell(fmt::format(R"(
      rm -rf top; mkdir -p root top/files.d/usr/{{bin,lib64}}
      (cd top/files.d; {}; find . -type f -exec touch -d @{} {{}} +; find . -type f | cut -c2- >../files)
      rpmbuild --quiet -bb -D "_topdir $PWD/top" -D '_build_id_links none' \
          -D '_binary_payload w0.ufdio' -D '__check_files %{{nil}}' \
          --buildroot "$PWD/top/files.d" package.spec
      {} --nodeps --noplugins {} top/RPMS/*/*.rpm)",
                    script, time, kRpm, options));
}

void install_shop(const std::string& version, const std::string& options = "-U",
                  int time = 1'000'000'000) {
  install("shop", version, "echo same size >usr/bin/shop", options, time);
}

void convert_to_berkeley_db() {
  shell(fmt::format("/usr/bin/python3 {} root/var/lib/rpm 512",
                    source_file("tests/ticket/rpm_to_berkeley.py")));
}

PackagesByPath packages_of(const std::set<std::string>& paths, Duration budget = 30s) {
  const FileRoot root{open_at(AT_FDCWD, "root", O_PATH), "/", {{geteuid(), getegid()}}};
  return installed_packages(root, paths, Clock::now() + budget);
}

std::string package_of(const std::string& path) { return packages_of({path})[path]; }

// rpm enters the root with chroot.
bool can_install() { return is_root() && fs::exists("/usr/bin/rpmbuild"); }

TEST_SUITE("installation") {
  TEST_CASE("a process in a root that rpm installed has its packages, from either database") {
    SKIP_UNLESS(can_install(), "root and rpm");
    install("shop", "2:1.2", "cp /bin/dash usr/bin/shop");
    install("glibc", "2.34", "cp -L --parents $(ldd /bin/dash | grep -o '/[^ ]*') .");
    Arguments enter{"chroot", "root"};
    SUBCASE("SQLite, in a chroot") {}
    SUBCASE("Berkeley DB, in a container") {
      convert_to_berkeley_db();
      CHECK(shell(fmt::format("{} -D '_db_backend bdb_ro' -qf --qf %{{evr}} {}", kRpm, kShop)) ==
            "2:1.2-3.el9");
      enter = {"unshare",
               "-m",
               "sh",
               "-ec",
               R"(mount --bind root root; cd root; mkdir old; pivot_root . old; exec "$@")",
               "sh"};
    }
    const auto listing = [] { return shell("ls -lA --full-time root/var/lib/rpm"); };
    const std::string before = listing();
    const Target program{enter + Arguments{kShop, "-c", "echo ready; read line"}};
    const Found found = found_in(program);
    CHECK(found.manifest.processes(0).package() == "shop 2:1.2-3.el9");
    CHECK_CONTAINS(found.bundle.files.at("system/modules.txt"), "/libc.so.6  (glibc 2.34-3.el9)\n");
    CHECK(listing() == before);

    if (!fs::exists("root/var/lib/rpm/rpmdb.sqlite")) return;  // rpm can write no other
    install_shop("2:2.0");
    CHECK_CONTAINS(found_in(program).bundle.files.at("system/modules.txt"),
                   "/shop  (replaced since the start, now shop 2:2.0-3.el9)\n");
  }

  TEST_CASE("every file of a large package is found, with or without rpm's index") {
    SKIP_UNLESS(can_install(), "root and rpm");
    install("many", "1", "touch usr/lib64/lib{1..600}.so");
    install_shop("1.2");
    std::set<std::string> paths{kShop, "/usr/bin/lib1.so"};
    PackagesByPath expected{{kShop, "shop 1.2-3.el9"}};
    for (int number = 1; number <= 600; ++number) {
      expected[*paths.insert(fmt::format("/usr/lib64/lib{}.so", number)).first] = "many 1-3.el9";
    }
    CHECK(packages_of(paths) == expected);
    CHECK(packages_of(paths, -1s).empty());
    shell("sqlite3 root/var/lib/rpm/rpmdb.sqlite 'DROP INDEX Basenames_key_idx'");
    CHECK(packages_of(paths) == expected);
    convert_to_berkeley_db();
    CHECK(packages_of(paths) == expected);
    shell("cd root; rm var/lib/rpm/Basenames; mkdir -p usr/lib/sysimage; mv var/lib/rpm $_");
    CHECK(packages_of(paths) == expected);
    shell("truncate -s 9000 root/usr/lib/sysimage/rpm/Packages");
    CHECK(packages_of({"/usr/lib64/lib1.so"}).empty());
  }

  TEST_CASE("what rpm has committed to its log counts, and a torn log does not") {
    SKIP_UNLESS(can_install(), "root and rpm");
    install_shop("1.2");
    shell("cp root/var/lib/rpm/rpmdb.sqlite old");
    install_shop("2.0", "-U", 1'100'000'000);
    // The upgrade is repeated as one transaction, which is kept from its checkpoint.
    shell(
        R"(cd root/var/lib/rpm; mv rpmdb.sqlite new; rm -f rpmdb.*; cp ../../../../old rpmdb.sqlite
             sqlite3 rpmdb.sqlite '.dbconfig no_ckpt_on_close on' "ATTACH 'new' AS new; BEGIN;
                 DELETE FROM Packages; INSERT INTO Packages SELECT * FROM new.Packages;
                 DELETE FROM Basenames; INSERT INTO Basenames SELECT * FROM new.Basenames; COMMIT"
             cmp rpmdb.sqlite ../../../../old)");
    CHECK(package_of(kShop) == "shop 2.0-3.el9");
    shell("log=root/var/lib/rpm/rpmdb.sqlite-wal; truncate -s -4 $log; printf torn >>$log");
    CHECK(package_of(kShop) == "");
  }

  TEST_CASE("of two versions that rpm lists, only the one on the disk is named") {
    SKIP_UNLESS(can_install(), "root and rpm");
    install_shop("1.2");
    install_shop("2.0", "-i --justdb", 1'100'000'000);
    CHECK(package_of(kShop) == "shop 1.2-3.el9");
    shell("touch -d @1100000000 root/usr/bin/shop");
    CHECK(package_of(kShop) == "shop 2.0-3.el9");
    shell("touch -d @0 root/usr/bin/shop");
    CHECK(package_of(kShop) == "");
    install("shop", "3.0", "echo different >usr/bin/shop", "-i --replacefiles");
    CHECK(package_of(kShop) == "shop 3.0-3.el9");
    shell("echo home made >root/usr/bin/shop");
    CHECK(package_of(kShop) == "");
  }

  TEST_CASE("a path that rpm lists counts if it leads to the same file") {
    SKIP_UNLESS(can_install(), "root and rpm");
    install("old", "1", "mkdir lib64; echo code >lib64/libz.so");
    shell("mkdir -p root/usr/lib64; cp -p root/lib64/libz.so root/usr/lib64");
    CHECK(package_of("/usr/lib64/libz.so") == "");
    shell("rm -r root/lib64; ln -s usr/lib64 root/lib64");
    CHECK(package_of("/usr/lib64/libz.so") == "old 1-3.el9");
    install_shop("1.2", "-U --badreloc --relocate /usr/bin=/srv");
    CHECK(package_of("/srv/shop") == "shop 1.2-3.el9");
  }
}

}  // namespace
}  // namespace profpack::test
