#include <fnmatch.h>

#include <set>

#include "agent/bundle/bundle.h"
#include "fixtures.h"
#include "tests/schedule/unattended.h"

namespace profpack::test::fleet {
namespace {

using namespace std::chrono_literals;

struct Uploading {
  [[nodiscard]] Arguments capture(const Arguments& options) const {
    return Arguments{"capture", program.id(), "--cpu", "0", "--only", "thread"} + options;
  }

  [[nodiscard]] Result capture_into_folder(const Arguments& options = {}) const {
    return run(store.client(
        capture(Arguments{"--dir", "kept", "--upload", "s3://bucket/prod"} + options)));
  }

  // The store has each bundle of the folder, whole and once, and no other.
  static void check_all_stored_once(std::size_t count) {
    std::multiset<std::string> stored;
    for (const std::string& path : Store::writes()) stored.insert(sha256(contents_of(path)));
    std::multiset<std::string> kept;
    for (const std::string& name : names_in("kept")) {
      if (!name.starts_with('.')) kept.insert(sha256(contents_of("kept/" + name)));
    }
    CHECK(kept.size() == count);
    CHECK(stored == kept);
  }

  Store store;
  Target program{{target("grower")}};
};

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

}  // namespace

TEST_SUITE_BEGIN("upload");

TEST_CASE_FIXTURE(Uploading,
                  "a key tells service, time and host, whatever is in the prefix and tags") {
  const Result result = run(store.client(capture(
      {"-o", "b.tar.zst", "--upload", "s3://bucket/a b+c/é/", "--tag", "service=../web shop"})));
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const std::string key = Store::writes().at(0);
  const std::string form =
      "objects/bucket/a b+c/é/_._web_shop/20??????T??????Z-*-" + program.id() + "-*.tar.zst";
  CHECK_MESSAGE(fnmatch(form.c_str(), key.c_str(), FNM_PATHNAME) == 0, key);
  CHECK(contents_of(key) == contents_of("b.tar.zst"));
  CHECK(run(store.client({"upload", "b.tar.zst", "--upload", "s3://bucket/a b+c/é"})).status == 0);
  CHECK(Store::writes().size() == 1);
  CHECK_CONTAINS(run(store.client({"show", "s3://bucket/a b+c"})).out, "grower");
}

TEST_CASE_FIXTURE(Uploading,
                  "credentials come from the variables or the file, and are never shown") {
  const Arguments upload = capture({"--dir", "kept", "--upload", "s3://bucket"});
  const Result without = run(store.client(upload, {"AWS_PROFILE=support"}));
  CHECK(without.status == 4);
  CHECK_CONTAINS(without.err, "under [support] in ");

  fs::create_directory(".aws");
  write_file(".aws/credentials",
             "\xef\xbb\xbf[default]\r\naws_access_key_id=other\r\n\r\n[support] # for tickets\r\n"
             "aws_access_key_id = temporary\r\naws_secret_access_key = short-lived\r\n"
             "aws_session_token = session-token\r\n");
  store.command("403");
  const Result refused = run(store.client(upload, {"AWS_PROFILE=support"}));
  CHECK_CONTAINS(refused.err, "403 AccessDenied");
  store.command("well");
  const Result result = run(store.client(upload, {"AWS_PROFILE=support"}));
  CHECK(result.status == 0);
  check_all_stored_once(3);
  const std::string seen = refused.err + result.err + gunzip(contents_of(first_line(result.out)));
  for (const char* secret : {"short-lived", "session-token", "temporary", "Signature"}) {
    CHECK(!contains(seen, secret));
  }
}

TEST_CASE_FIXTURE(Uploading, "a home that the user may not enter holds no settings") {
  REQUIRE(run(store.client(capture({"-o", "b.tar"}))).status == 0);
  fs::permissions("b.tar", fs::perms::others_read, fs::perm_options::add);
  fs::create_directory("locked");
  fs::permissions("locked", fs::perms::none);
  const Result result = run(store.client({"upload", "b.tar", "--upload", "s3://bucket"},
                                         {"HOME=locked", "AWS_ACCESS_KEY_ID=key-id",
                                          "AWS_SECRET_ACCESS_KEY=very/secret+key"}),
                            {.as_ordinary_user = true});
  CHECK_MESSAGE(result.status == 0, result.err);
  CHECK(Store::writes().size() == 1);
}

TEST_CASE_FIXTURE(Uploading,
                  "a signed link gets one bundle, and is in no message or process list") {
  const std::string link = store.url() + "/desk/ticket?Signature=link-secret";
  store.command("stuck");
  Child agent{store.client(capture({"--dir", "kept", "--upload", link}), {"NO_KEYS=1"})};
  store.read_until("holding");
  const std::string arguments = contents_of("/proc/" + agent.id() + "/cmdline");
  CHECK_CONTAINS(arguments, "--upload");
  store.command("well");
  const Result result = agent.finish();
  CHECK(result.status == 0);
  check_all_stored_once(1);

  store.command("403");
  write_file("link", link + "\r\n");
  const Result refused = run(store.client(capture({"-o", "b.tar", "--upload-from", "link"})));
  CHECK(refused.status == 4);
  CHECK_CONTAINS(refused.err, "may have expired");
  CHECK(!contains(arguments + result.err + refused.err + contents_of("b.tar"), "link-secret"));
  CHECK(!contains(run(store.client(capture({"--upload-from", link}))).err, "link-secret"));
  CHECK(run(store.client({"serve", program.id(), "--every", "1s", "--upload", link})).status == 2);
}

TEST_CASE_FIXTURE(Uploading,
                  "whatever ails the store, the file stays, and the next run stores it once") {
  const std::string mood = each_of({"403", "503", "mute", "cut", "portal", "stopped"});
  Result failed;
  if (mood == "stopped") {
    Store gone;
    gone.finish();
    failed = run(gone.client(capture({"--dir", "kept", "--upload", "s3://bucket/prod"})));
  } else {
    store.command(mood);
    failed = capture_into_folder();
  }
  // After a lost reply, the second try hears that the object is there.
  CHECK(failed.status == (mood == "mute" ? 0 : 4));
  CHECK(fs::exists(first_line(failed.out)));
  store.command(mood == "403" ? "old" : "well");
  CHECK(capture_into_folder().status == 0);
  CHECK(capture_into_folder().status == 0);
  check_all_stored_once(3);
}

TEST_CASE_FIXTURE(Uploading,
                  "a stuck store delays no capture, and a restarted agent sends the rest") {
  const Arguments serve =
      with_messages(store.client({"serve", program.id(), "--socket", "agent.sock", "--dir", "kept",
                                  "--on-signal", "USR2", "--cpu", "0", "--upload", "s3://bucket"}));
  store.command("stuck");
  {
    Child agent{serve};
    agent.read_until("watching pid");
    for (int count = 0; count < 3; ++count) {
      agent.signal(SIGUSR2);
      agent.read_until("wrote");
    }
    store.read_until("holding");
  }
  store.command("403");
  Child agent{serve};
  agent.read_until("bundles wait for their upload: the store answered 403");
  store.command("well");
  for (int count = 0; count < 3; ++count) agent.read_until("uploaded kept/");
  check_all_stored_once(3);
}

TEST_CASE_FIXTURE(Uploading, "retention drops uploaded bundles first, and tells of any other") {
  store.command("403");
  const std::string waiting = first_line(capture_into_folder({"--keep", "2"}).out);
  // As if the store had taken this later one only.
  const fs::path sent = first_line(capture_into_folder({"--keep", "2"}).out);
  write_file("kept/.uploaded-" + sent.filename().string(), "");
  const Result third = capture_into_folder({"--keep", "2"});
  CHECK(!contains(third.err, "removed"));
  CHECK(fs::exists(waiting));
  CHECK(names_in("kept").size() == 2);
  CHECK_CONTAINS(capture_into_folder({"--keep", "2", "--quiet"}).err,
                 "removed " + waiting + ", which had not been uploaded");

  // Nothing else is amiss in a run without --upload.
  const Result result = run(store.client(capture({"--dir", "kept", "--keep", "2", "--quiet"})));
  CHECK(result.status == 4);
  CHECK_CONTAINS(result.err, "which had not been uploaded");
}

TEST_CASE_FIXTURE(Uploading, "a failed bundle that waits evicts no good one that is uploaded") {
  const std::string good = first_line(capture_into_folder({"--keep", "2"}).out);
  store.command("403");
  const Result failed = run(store.client({"capture", program.id(), "--only", "heap", "--dir",
                                          "kept", "--keep", "2", "--upload", "s3://bucket/prod"}));
  REQUIRE(contains(failed.err, "no profile could be collected"));
  CHECK_CONTAINS(capture_into_folder({"--keep", "2"}).err, "removed " + first_line(failed.out));
  CHECK(fs::exists(good));
}

TEST_CASE_FIXTURE(Uploading, "a waiting bundle is sent before it is pruned") {
  const Arguments job{"--dir", "kept", "--keep", "1", "--quiet", "--upload", "s3://bucket"};
  const Arguments command =
      store.client(each_of({"capture", "run"}) == "capture"
                       ? capture(job)
                       : Arguments{"run", "--only", "heap"} + job + Arguments{"--", "/bin/true"});
  store.command("403");
  CHECK_CONTAINS(run(command).err, "is kept, but not uploaded");
  store.command("well");
  const Result result = run(command);
  CHECK(result.status == 0);
  CHECK(result.err == "");
  CHECK(Store::writes().size() == 2);
  CHECK(names_in("kept").size() == 2);  // the bundle and its receipt
}

TEST_CASE_FIXTURE(Uploading,
                  "an agent drops a waiting bundle only after the store has refused it") {
  Child agent{with_messages(
      store.client({"serve", program.id(), "--socket", "agent.sock", "--dir", "kept", "--keep", "1",
                    "--on-signal", "USR2", "--only", "thread", "--upload", "s3://bucket"}))};
  agent.read_until("watching pid");
  const auto take_two = [&] {
    for (int count = 0; count < 2; ++count) {
      agent.signal(SIGUSR2);
      agent.read_until("wrote");
    }
  };
  store.command("stuck");
  take_two();
  store.read_until("holding");
  store.command("well");
  CHECK(!contains(agent.read_until("removed 1 older"), "had not been uploaded"));
  CHECK(Store::writes().size() == 2);

  store.command("403");
  take_two();
  agent.read_until("which had not been uploaded");
  CHECK(names_in("kept").size() == 1);
}

TEST_CASE_FIXTURE(Uploading,
                  "waiting bundles whose marks have no limits are sent, and then pruned") {
  fs::create_directory("kept");
  // The keys of the target grower, and of s3://bucket/prod.
  write_old_bundle("20260101T000000Z", "profpack 91917c5c87ad5619 request upload da351de2b5485f53");
  write_old_bundle("20260102T000000Z", "profpack 91917c5c87ad5619 timer upload da351de2b5485f53");
  const std::string sent = write_old_bundle(
      "20260103T000000Z", "profpack 91917c5c87ad5619 exit upload da351de2b5485f53");
  write_file("kept/.uploaded-" + sent, "");
  const Result result = capture_into_folder({"--keep", "1", "--quiet"});
  CHECK(result.status == 0);
  CHECK(result.err == "");
  CHECK(Store::writes().size() == 3);
  CHECK(names_in("kept").size() == 2);
}

TEST_CASE_FIXTURE(Uploading, "a bundle that was taken without --upload is never sent") {
  REQUIRE(run(store.client(capture({"--dir", "kept"}))).status == 0);
  CHECK(capture_into_folder().status == 0);
  CHECK(Store::writes().size() == 1);
}

TEST_CASE_FIXTURE(Uploading, "a bundle that waits for one place is sent to another only by hand") {
  store.command("403");
  const std::string waiting = first_line(capture_into_folder().out);
  store.command("well");
  const Arguments to_vendor = store.client(capture({"--dir", "kept", "--upload", "s3://vendor"}));
  CHECK_CONTAINS(run(to_vendor).err, "1 bundle for another --upload");
  CHECK(Store::writes().size() == 1);
  CHECK(run(store.client({"upload", waiting, "--upload", "s3://vendor"})).status == 0);
  CHECK(!contains(run(to_vendor).err, "another --upload"));
  check_all_stored_once(3);
}

TEST_CASE_FIXTURE(Uploading, "a store that lists but gives nothing fails a merge") {
  REQUIRE(capture_into_folder().status == 0);
  store.command("lists");
  const Result result = run(store.client({"merge", "s3://bucket", "kept", "-o", "all.tar"}));
  CHECK(result.status == 1);
  CHECK_CONTAINS(result.err, "s3:GetObject");
}

TEST_CASE_FIXTURE(Uploading, "a listing is read as XML, and a web page is none") {
  for (int count = 0; count < 2; ++count) REQUIRE(capture_into_folder().status == 0);
  store.command("ornate");
  const Result result = run(store.client({"show", "s3://bucket"}));
  CHECK_MESSAGE(result.status == 0, result.err);
  CHECK_CONTAINS(result.out, "merged from 2 bundles");
  CHECK(!contains(result.out + result.err, "gone"));
  store.command("portal");
  CHECK_CONTAINS(run(store.client({"show", "s3://bucket"})).err, "no list of objects");
}

TEST_CASE_FIXTURE(Uploading, "run uploads its last bundle, and exits as its command did") {
  CHECK(run(store.client({"run", "--dir", "kept", "--upload", "s3://bucket", "--", "/bin/false"}))
            .status == 1);
  check_all_stored_once(1);
}

TEST_CASE_FIXTURE(Uploading, "--at starts at that time, and says so if it is past") {
  const auto now = std::chrono::system_clock::now();
  const std::string soon = utc_text(now + 2s);
  REQUIRE(run(store.client(capture({"--at", soon, "-o", "b.tar"}))).status == 0);
  const WrittenBundle bundle{"b.tar"};
  CHECK(bundle.manifest.start() >= soon);
  CHECK(bundle.tags.at("at") == soon);
  CHECK_CONTAINS(run(store.client(capture({"--at", utc_text(now - 1min), "-qo", "-"}))).err,
                 "starts late");
  for (const char* wrong : {"15:04", "5m", "2026-01-02T15:04:05", "2001-01-01T00:00:00Z"}) {
    CHECK(run(store.client(capture({"--at", wrong}))).status == 2);
  }
}

TEST_SUITE_END();

}  // namespace profpack::test::fleet
