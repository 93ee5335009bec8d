// What is made of a history: its findings, its lines in the summary, and its page.
#include <fmt/format.h>

#include <random>

#include "../report/browser.h"
#include "../report/made_up.h"
#include "agent/findings/finding.h"
#include "agent/report/html.h"
#include "agent/report/summary.h"
#include "collectors/base/text.h"
#include "testing.h"

namespace profpack::test {
namespace {

// A minute of made-up samples.
class Minute {
 public:
  void work(int ago, const std::string& stack, double seconds, const char* tid = "1") {
    const auto ns = static_cast<std::int64_t>(seconds * 1e9);
    samples_.push_back({stack, {ns, ns, ns}, {{"tid", tid}, {"state", "running"}, {"ago", ago}}});
  }

  void sleep(int ago, const std::string& stack, double seconds, const char* tid, const char* kind,
             bool is_still) {
    samples_.push_back({stack,
                        {static_cast<std::int64_t>(seconds * 1e9), 0, 0},
                        {{"tid", tid},
                         {"state", "sleeping"},
                         {"kind", kind},
                         {"still", is_still ? "yes" : ""},
                         {"ago", ago}}});
  }

  // `cores` and `mebibytes` go by how many seconds ago it was.
  static Minute of(
      const std::function<double(int)>& cores,
      const std::function<double(int)>& mebibytes = [](int) { return 100; }) {
    Minute minute;
    for (int ago = 60; ago > 0; --ago) {
      minute.work(ago, "main;serve", cores(ago));
      minute.steps_.push_back(fmt::format(R"({{"ago": {}, "seconds": 1, "resident_bytes": {}}})",
                                          ago, mebibytes(ago) * (1 << 20)));
    }
    return minute;
  }

  [[nodiscard]] Contents contents() const {
    Contents contents = contents_with(R"({"processes": [{"pid": 1, "name": "shop"}]})");
    add_profile(contents, "recent",
                {{"wall", "nanoseconds"}, {"cpu", "nanoseconds"}, {"busy", "nanoseconds"}},
                samples_);
    contents.files.push_back(
        {"system/history.json",
         fmt::format(R"({{"end_unix_seconds": 1767323100, "steps": [{}]}})", join(steps_, ","))});
    find_recent_spikes(contents);
    return contents;
  }

  [[nodiscard]] std::string findings() const {
    std::vector<std::string> texts;
    const Contents all = contents();
    for (const manifest::Finding& each : all.manifest.findings()) texts.push_back(each.text());
    return join(texts, "\n");
  }

 private:
  std::vector<MadeUpSample> samples_;
  std::vector<std::string> steps_;
};

double quiet(int /*ago*/) { return 0.12; }

Minute with_spike() {
  Minute minute = Minute::of(quiet);
  for (const int ago : {41, 40}) {
    minute.work(ago, "main;rebuild_index;sort_keys", 0.9, "2");
    minute.work(ago, "main;rebuild_index;hash_keys", 0.76, "3");
    minute.work(ago, "main;log", 0.12, "4");
  }
  return minute;
}

std::string plot_point(Browser& browser, double ago) {
  return browser.evaluate(fmt::format(R"(((chart) => {{
    chart.scrollIntoView({{block: 'center'}});
    const box = chart.getBoundingClientRect();
    return `"x":${{box.right - box.width * {} / 60}},"y":${{box.y + box.height / 2}}`;
  }})(document.querySelector('.lane svg')))",
                                      ago));
}

void drag(Browser& browser, double from_ago, double to_ago) {
  for (const auto& [event, ago] :
       {std::pair{"mousePressed", from_ago}, {"mouseMoved", to_ago}, {"mouseReleased", to_ago}}) {
    browser.call("Input.dispatchMouseEvent",
                 fmt::format(R"({{"type":"{}","button":"left","clickCount":1,{}}})", event,
                             plot_point(browser, ago)));
  }
}

}  // namespace

TEST_SUITE_BEGIN("history-timeline");

TEST_CASE("a spike is told with its time, its size and the function that has most of it") {
  CHECK(with_spike().findings() ==
        "spike: from 41 to 39 s ago CPU was at 190%, against a usual 12%; 93% of the excess was in "
        "rebuild_index");
  CHECK_CONTAINS(summary_text(with_spike().contents()), "CPU  ____________||____");
}

TEST_CASE("a spike in a shared helper names the call that is new") {
  Minute minute = Minute::of(quiet);
  for (int ago = 60; ago > 0; --ago) minute.work(ago, "main;get;look_up;find", 0.01);
  minute.work(20, "main;populate;look_up;find", 0.8);
  CHECK_CONTAINS(minute.findings(), "was in find, under populate");
}

TEST_CASE("an episode that fills most of the history is still one") {
  CHECK(Minute::of([](int ago) { return ago <= 40 ? 1 : 0.1; }).findings() ==
        "spike: in the last 40 s CPU was at 100%, against a usual 10%; 100% of the excess was in "
        "serve");
}

TEST_CASE("noise, a rhythm, a start-up and steady growth are no episode") {
  std::mt19937 random{1};  // NOLINT(*-msc32-c, *-msc51-cpp, *-random-generator-seed): repeatable
  for (int round = 0; round < 100; ++round) {
    const double level = std::uniform_real_distribution{0.01, 4.0}(random);
    std::normal_distribution noise{level, level / 10};
    CHECK(Minute::of([&](int) { return noise(random); }).findings().empty());
  }
  for (const int period : {2, 3, 5, 10}) {
    CHECK(Minute::of([&](int ago) { return ago % period == 1 ? 1 : 0.05; }).findings().empty());
  }
  CHECK(Minute::of([](int ago) { return ago > 57 ? 1 : 0.05; }).findings().empty());
  CHECK(Minute::of(quiet, [](int ago) { return 2000 - 30 * ago; }).findings().empty());
}

TEST_CASE("a cluster of spikes is no rhythm, and a start-up is none of their kind") {
  CHECK_CONTAINS(
      Minute::of([](int ago) { return ago <= 12 && ago % 2 == 1 ? 1 : 0.05; }).findings(),
      "there are 5 more like it");
  CHECK(Minute::of([](int ago) { return ago > 38 || ago == 9 ? 1 : 0.05; }).findings() ==
        "spike: from 9 to 8 s ago CPU was at 100%, against a usual 5%; 100% of the excess was in "
        "serve");
}

TEST_CASE("a pool that runs out of work has not stalled") {
  const auto findings = [](int first_work, bool often_waits) {
    Minute minute = Minute::of(quiet);
    for (int ago = first_work; ago > 0; --ago) {
      if (ago > 5) minute.work(ago, "main;serve", 0.01, "2");
      if (ago <= 5 || often_waits) minute.sleep(ago, "main;take", 0.99, "2", "condition", ago <= 5);
    }
    return minute.findings();
  };
  CHECK(findings(60, true).empty());
  CHECK(findings(8, false).empty());
  CHECK_CONTAINS(findings(60, false), "stall: in the last 5 s");
}

TEST_CASE("a step in memory says whether it stayed") {
  CHECK(Minute::of(quiet, [](int ago) { return ago <= 20 && ago > 5 ? 400 : 100; }).findings() ==
        "step in memory: from 20 to 19 s ago resident memory rose from 100 MiB to 400 MiB, and "
        "fell again");
  CHECK_CONTAINS(Minute::of(quiet, [](int ago) { return ago == 1 ? 400 : 100; }).findings(),
                 "and was still rising");
}

TEST_CASE("a stall leads with the thread that the others wait for, and needs proof") {
  const auto stall = [](bool is_still, bool has_worked) {
    Minute minute = Minute::of(quiet);
    for (const char* tid : {"2", "3", "4"}) {
      for (int ago = 60; ago > 0 && has_worked; --ago) minute.work(ago, "main;serve", 0.01, tid);
      const bool holds = *tid == '2';
      minute.sleep(30, holds ? "main;flush_journal" : "main;add_entry", 1, tid,
                   holds ? "disk" : "lock", is_still);
    }
    return minute.findings();
  };
  CHECK(stall(true, true) ==
        "stall: from 30 to 29 s ago 1 thread that normally works stood still for about 1.0 s, in "
        "flush_journal (disk); 2 more stood still for about 1.0 s, in add_entry (lock)");
  CHECK(stall(false, true).empty());
  CHECK(stall(true, false).empty());
}

TEST_CASE("damaged gauges cost only the gauges") {
  Contents contents = with_spike().contents();
  contents.files.front().bytes =
      each_of({"{",
               R"({"steps": [{"ago": 4294967295, "seconds": 9}, {"ago": 3, "seconds": 4294967295,)"
               R"( "recorded_seconds": -1, "resident_bytes": 1e300, "throttled": 7}]})",
               R"({"steps": [{"ago": 3, "seconds": 1, "recorded_seconds": 1e-320}]})"});
  CHECK_CONTAINS(summary_text(contents), "at most 190%");
  CHECK_CONTAINS(report_html(contents), R"("ago":41,"seconds":1)");
}

TEST_CASE("the page draws the history, and shows a range that is dragged or keyed") {
  Browser browser;
  browser.open(report_html(with_spike().contents()));
  const std::string top = "#top-rows tr:first-child :is(button, b)";
  CHECK(browser.text(".lane :is(b, span)") == "CPU|at most 190%|Memory|at most 100 MiB");
  CHECK(browser.text(top) == "serve|7.20s|7.20s");

  drag(browser, 40.5, 39.5);
  CHECK(browser.text("#period") == "from 41 to 39 s ago (03:04:19 to 03:04:21 UTC)");
  CHECK(browser.text(".lane:first-child span") == "190%");
  CHECK(browser.text(top) == "sort_keys|1.80s|1.80s");
  CHECK(browser.text("#details span") == "Total 3.80s (100.0%)");

  browser.click("#compare");
  CHECK_CONTAINS(browser.text("#details span"), "(240ms \u2192 3.80s)");
  CHECK(contains(browser.text(".frame.grew"), "rebuild_index"));
  CHECK(browser.text(".frame.same") == "serve");

  browser.click("#compare");
  browser.click("#whole");
  CHECK(browser.text(top) == "serve|7.20s|7.20s");
  for (const char* key : {"Home", "PageDown", "PageDown"}) browser.press(key);
  for (int step = 0; step < 3; ++step) browser.press("ArrowRight");
  CHECK(browser.text("#details span") == "Total 1.90s (100.0%)");
  browser.call("Input.dispatchKeyEvent", R"({"type":"keyDown","key":"ArrowRight","modifiers":8})");
  CHECK(browser.text("#details span") == "Total 3.80s (100.0%)");
  browser.press("c");
  CHECK(browser.text(".frame.same") == "serve");
  browser.press("Escape");
  CHECK(browser.text(top) == "serve|7.20s|7.20s");
  CHECK(browser.complaints().empty());
}

TEST_SUITE_END();

}  // namespace profpack::test
