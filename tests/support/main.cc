#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <csignal>
#include <cstdio>
#include <set>

#include "skip.h"
#include "stage.h"

namespace {

int passed = 0;
int failed = 0;
int skipped = 0;

// doctest goes through a case once for each of its subcases.
struct CurrentCase {
  const char* name = "";
  int passes = 0;
  int skipped_passes = 0;
  std::set<std::string> needs;
} current;

// Gives each pass through a test case an empty folder, and counts the results.
struct CaseListener : doctest::IReporter {
  explicit CaseListener(const doctest::ContextOptions& /*options*/) {}

  void test_case_start(const doctest::TestCaseData& data) override {
    current = {data.m_name};
    test_case_reenter(data);
  }
  void test_case_reenter(const doctest::TestCaseData&) override {
    ++current.passes;
    profpack::test::Stage::enter_empty_folder();
  }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    const bool has_run = current.skipped_passes < current.passes;
    for (const std::string& need : current.needs) {
      std::printf("skipped%s: %s: it needs %s\n", has_run ? " in part" : "", current.name,
                  need.c_str());
    }
    int& without_failure = has_run ? passed : skipped;
    ++(stats.testCaseSuccess ? without_failure : failed);
  }

  void report_query(const doctest::QueryData&) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats&) override {}
  void test_case_exception(const doctest::TestCaseException&) override {}
  void subcase_start(const doctest::SubcaseSignature&) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData&) override {}
  void log_message(const doctest::MessageData&) override {}
  void test_case_skipped(const doctest::TestCaseData&) override {}
};
REGISTER_LISTENER("cases", 1, CaseListener);

}  // namespace

void profpack::test::skip_part(const std::string& need) { current.needs.insert(need); }

void profpack::test::skip(const std::string& need) {
  skip_part(need);
  ++current.skipped_passes;
}

int main(int argc, char** argv) try {
  std::signal(SIGPIPE, SIG_IGN);
  const profpack::test::Stage stage;
  const int status = doctest::Context{argc, argv}.run();
  std::printf("%d passed, %d failed", passed, failed);
  if (skipped > 0) std::printf(", %d skipped", skipped);
  std::printf("\n");
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cannot set the tests up: %s\n", error.what());
  return 1;
}
