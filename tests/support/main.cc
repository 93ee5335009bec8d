#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <csignal>
#include <cstdio>

#include "stage.h"

namespace {

int passed = 0;
int failed = 0;

// Gives each pass through a test case an empty folder, and counts the results.
struct Stagehand : doctest::IReporter {
  explicit Stagehand(const doctest::ContextOptions& /*options*/) {}

  void test_case_start(const doctest::TestCaseData&) override {
    profpack::test::Stage::enter_empty_folder();
  }
  void test_case_reenter(const doctest::TestCaseData& data) override { test_case_start(data); }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    ++(stats.testCaseSuccess ? passed : failed);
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
REGISTER_LISTENER("stagehand", 1, Stagehand);

}  // namespace

int main(int argc, char** argv) try {
  std::signal(SIGPIPE, SIG_IGN);
  const profpack::test::Stage stage;
  const int status = doctest::Context{argc, argv}.run();
  std::printf("%d passed, %d failed\n", passed, failed);
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cannot set the tests up: %s\n", error.what());
  return 1;
}
