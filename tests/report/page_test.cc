// The pages, in a real browser.
#include <fmt/format.h>

#include <random>

#include "agent/report/facts.h"
#include "agent/report/html.h"
#include "agent/report/page_data.h"
#include "made_up.h"
#include "on_page.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test {
namespace {

void check_manifest_is_shown(Browser& browser) {
  CHECK(browser.text("h1") == "shop");
  CHECK(browser.text("#findings .text") == "pid 10: deadlock: 2 threads|most time goes to parse");
  CHECK(browser.text("#findings .stack li") == "lock|pay (pay.cc:7)");
  CHECK(browser.text("#memory .number") == "3.00 MiB|75.0%|1.00 MiB|25.0%");
  CHECK(browser.text("#gaps .text") == "block, allocs no probepreload it|a debug file was refused");
  for (const char* fact :
       {"Debian 12", "rss>2GiB", "ticket=4711", "--port=80", "mailer", "open files"}) {
    CHECK_CONTAINS(browser.text("#system"), fact);
  }
  browser.fill("#thread-search", "pay.cc");
  CHECK(browser.text(".thread .count") == "2 threads");
}

void check_zoom(Browser& browser) {
  CHECK(drawn_frames(browser) == kWholeShop);
  CHECK(top_row(browser) == "copy|500ms|50.0%|500ms|50.0%");
  browser.hover(frame("serve"));
  CHECK(browser.text("#tip span") == "Total 800ms (80.0%), self 100ms (10.0%)");
  browser.click(frame("serve"));
  CHECK(drawn_frames(browser) == "all 100|main 100|serve 100|parse 50,render 38|copy 38");
  CHECK(top_row(browser) == "parse|400ms|40.0%|400ms|40.0%");
  browser.click("#reset");
  CHECK(drawn_frames(browser) == kWholeShop);
  browser.click("#by-total");
  CHECK(top_row(browser) == "main|0s|0.0%|1.00s|100.0%");
  browser.click("#by-self");
}

void check_search(Browser& browser) {
  browser.fill("#search", "COP");
  CHECK(browser.text(".frame.match") == "copy|copy");
  CHECK(browser.text("#matches") == "Matches: 500ms (50.0%)");
  browser.fill("#search", "/^(serve|parse)$/");
  CHECK(browser.text("#matches") == "Matches: 800ms (80.0%)");
  browser.fill("#search", "/(/");
  CHECK(browser.text("#matches") == "not a valid regular expression");
  browser.fill("#search", "render");
  browser.click("#only-matches");
  CHECK(drawn_frames(browser) == "all 100|main 100|serve 100|render 100|copy 100");
  browser.click("#only-matches");
  browser.click("#top-rows button");
  CHECK(browser.evaluate("search.value") == "\"render\"");
  browser.click("#top-rows button");
  CHECK(browser.text(".frame.match").empty());
}

void check_filters(Browser& browser) {
  browser.choose("[name=process]", "mailer 20");
  CHECK(drawn_frames(browser) == "all 100|main 100|mail 100|copy 100");
  browser.choose("[name=process]", "all");
  browser.choose("[name=thread]", "worker \u00d7 2");
  CHECK(browser.text("#details span") == "Total 700ms (100.0%)");
  browser.choose("[name=thread]", "all");
  browser.click("#invert");
  CHECK(drawn_frames(browser) ==
        "all 100|copy 50,parse 40,serve 10|render 30,mail 20,serve 40,main 10|"
        "serve 30,main 20,main 40|main 30");
  browser.click("#invert");
}

void check_tabs(Browser& browser) {
  CHECK(browser.text("#tabs :is(b, span)") == "cpu|1.00s|heap|3.00 MiB|mutex|0s");
  browser.click("#tabs :nth-child(2 of button)");
  CHECK(drawn_frames(browser).starts_with("all 100|main 100|serve 67,load 33|"));
  browser.choose("#column", "inuse_objects");
  CHECK(drawn_frames(browser).starts_with("all 100|main 100|load 90,serve 10|"));
  browser.press("ArrowRight");
  CHECK(browser.text("#empty") == "This profile was collected, and recorded nothing.");
  CHECK(browser.text(".frame").empty());
}

void check_keyboard(Browser& browser) {
  browser.press("1");
  browser.evaluate("flame.focus()");
  for (const char* key : {"ArrowDown", "ArrowDown", "ArrowRight"}) browser.press(key);
  CHECK(browser.text("#details code") == "mail");
  browser.press("Enter");
  CHECK(drawn_frames(browser) == "all 100|main 100|mail 100|copy 100");
  browser.press("Escape");
  CHECK(drawn_frames(browser) == kWholeShop);
  for (const char* key : {"/", "m", "a", "i", "l"}) browser.press(key);
  CHECK(browser.text(".frame.match") == "mail");
}

void check_themes(Browser& browser) {
  const std::string page_color = "getComputedStyle(document.body).backgroundColor";
  const std::string light = browser.evaluate(page_color);
  browser.call("Emulation.setEmulatedMedia",
               R"({"features": [{"name": "prefers-color-scheme", "value": "dark"}]})");
  CHECK(browser.evaluate(page_color) != light);
  browser.click("#theme");
  CHECK(browser.evaluate(page_color) == light);
}

void check_long_names(Browser& browser) {
  const std::string name = "Shelf<std::pair<unsigned long, unsigned long> >::stock";
  Contents contents = contents_with(kDeepDeadlock);
  add_profile(contents, "cpu", {{"samples", "count"}}, {{name, {1}}});
  browser.open(report_html(contents));
  CHECK(browser.text(frame(name)) == "Shelf<>::stock");
  CHECK(browser.text("#top-rows button") == "Shelf<>::stock");
  CHECK(browser.text(".stack [title]").starts_with("std::lock_guard<>::lock_guard (std_mutex.h"));
  browser.click(".folded summary");
  CHECK(browser.text(".stack [title]").starts_with("futex_wait (futex.h:146)|pthread_mutex_lock|"));
}

// Ten to twenty-nine frames each, among 5,000 functions, and sharing little: harder than real ones.
std::vector<MadeUpSample> scattered_stacks(int count) {
  std::mt19937 random{1};
  std::vector<MadeUpSample> samples(count);
  for (int index = 0; index < count; ++index) {
    std::string stack = fmt::format("main;tenth_{};step_{}", index % 10, index / 10 % 100);
    for (int depth = 0; depth < 6 + index % 20; ++depth)
      stack += ";f" + std::to_string(random() % 3890);
    samples[index] = {fmt::format("{};leaf_{}", stack, index / 100), {1}};
  }
  return samples;
}

// The quick form gives the page a hundredth of its room, and names that are as much shorter.
std::string pruned_report() {
  const int scale = repeats(100, 1);
  std::vector<MadeUpSample> samples{{"main;heavy", {5000}, {{"thread", "a"}}}};
  for (int index = 0; index < 5000; ++index) {
    samples.push_back({fmt::format("main;{:0{}}", index, 4000 / scale),
                       {1},
                       {{"thread", index < 1000 ? "a" : "b"}}});
  }
  Contents wordy;
  add_profile(wordy, "cpu", {{"samples", "count"}}, samples);
  std::string html = report_html(wordy);
  if (!is_long_form()) {
    const std::array profiles{
        PageProfile{.name = "cpu", .stacks = survey_profiles(wordy).shown.at(0).stacks}};
    const std::size_t start = html.find('[', html.find(R"(<script id="data")"));
    html.replace(start, html.find("</script>", start) - start,
                 page_data(profiles, kMostPageDataBytes / scale));
  }
  CHECK(html.size() < kMostPageDataBytes / scale + 100'000);
  return html;
}

}  // namespace

TEST_SUITE_BEGIN("report");

TEST_CASE("the report shows the manifest, and zooms, searches, filters and switches profiles") {
  Browser browser;
  browser.open(report_html(shop()));
  check_manifest_is_shown(browser);
  check_zoom(browser);
  check_search(browser);
  check_filters(browser);
  check_tabs(browser);
  check_keyboard(browser);
  check_themes(browser);

  browser.resize(360, 700);
  CHECK(browser.evaluate("document.documentElement.scrollWidth <= innerWidth") == "true");

  check_long_names(browser);
  browser.open(report_html({}));
  CHECK_CONTAINS(browser.text("#findings"), "were not checked");
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_CASE("a real capture's report agrees with its summary and its profile") {
  const Target busy{with_probe({target("busy")})};
  const OpenedBundle bundle = capture(busy);
  Browser browser;
  browser.open(bundle.files.at("report.html"));
  CHECK(browser.text("#tabs b") == "goroutine|block|mutex|heap|allocs|threadcreate");
  const int threads = static_cast<int>(bundle.profile("goroutine").total());
  CHECK(browser.text("#details span") == fmt::format("Total {} (100.0%)", threads));
  CHECK_CONTAINS(bundle.files.at("summary.txt"),
                 "goroutine    " + browser.text("#tabs [aria-selected=true] span"));
  CHECK_CONTAINS(browser.text("#threads"), busy.id());
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_CASE("names that are script tags or escape codes stay text, and the policy stops the rest") {
  const std::string name =
      "</script><script>alert(1)</script><!--<img src=x onerror=alert(2)>\"'{}&lt\x1b[2J\xff";
  const std::string shown = name.substr(0, name.find('\x1b')) + R"(\x1b[2J\xff)";
  Contents contents =
      contents_with(R"({"processes": [{"pid": 1}], "memory": {"resident_bytes": 1}})");
  manifest::Manifest& manifest = contents.manifest;
  manifest.mutable_processes(0)->set_name(name);
  manifest.mutable_memory()->add_parts()->set_name(name);
  manifest.add_notes(name);
  manifest.add_sources()->set_name(name);
  manifest::Finding& finding = *manifest.add_findings();
  finding.set_text(name);
  finding.set_severity(name);
  finding.add_evidence()->add_stack(name);
  add_profile(contents, name, {{"n", "count"}, {name, "count"}},
              {{name, {1, 1}, {{"thread", name}}}, {name, {1, 1}, {{"thread", "other"}}}});
  contents.files = {{kThreadsPath, "goroutine " + name + ":\n" + name}, {name, name}};

  Browser browser;
  browser.open(report_html(contents));
  browser.click("#thread-expand");
  browser.click(".file summary");
  browser.hover(".frame:last-child");
  for (const std::string place :
       {"h1", "#findings .text", ".stack li", "#memory td:first-child", "#gaps .text", "#tabs b",
        ".frame:last-child", "#tip code", "#top-rows button", ".thread code", ".calls span",
        ".file code", ".file pre"}) {
    INFO(place);
    CHECK(browser.text(place) == shown);
  }
  browser.choose("[name=thread]", shown);
  browser.choose("#column", shown);
  browser.click(".frame:last-child");
  browser.click("#top-rows button");
  browser.open(report_html(contents), browser.evaluate("location.hash"));
  CHECK(browser.evaluate("search.value") == '"' + shown + '"');
  CHECK(browser.text(".frame.match") == shown);
  CHECK_CONTAINS(browser.text("#about"), "only thread " + shown);
  CHECK(browser.evaluate("document.querySelectorAll('script, img').length") == "2");
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());

  browser.open(report_html(contents) + "<script>document.title = 'ran'</script>");
  CHECK(browser.evaluate("document.title") != "ran");
  CHECK_CONTAINS(browser.complaints(), "Content Security Policy");
}

TEST_CASE("a report of many stacks opens whole, and one past its size limit keeps its totals") {
  const int count = repeats(2'000, 100'000);
  Contents many;
  add_profile(many, "cpu", {{"samples", "count"}}, scattered_stacks(count));
  Browser browser;
  MESSAGE(count, " stacks opened in ", browser.open(report_html(many)), " ms");
  CHECK(browser.text("#details span") == "Total " + value_text(count, "count") + " (100.0%)");
  CHECK(browser.text("#cuts").empty());
  browser.fill("#search", "\"leaf_9\"");
  CHECK(browser.text("#matches") == "Matches: 100 (" + share_text(100, count) + ")");
  browser.click(frame("tenth_3"));
  CHECK(top_row(browser).starts_with("leaf_9|10|"));

  const std::string pruned = pruned_report();
  browser.open(pruned);
  CHECK_CONTAINS(browser.text("#cuts"), "[pruned] stands for");
  CHECK(browser.text("#details span") == "Total 10,000 (100.0%)");
  CHECK(top_row(browser) == "heavy|5,000|50.0%|5,000|50.0%");
  browser.choose("[name=thread]", "b");
  CHECK(browser.text("#details span") == "Total 4,000 (100.0%)");
  CHECK(browser.text("#tabs span").starts_with("4,000 of "));
  browser.click(frame("[pruned]"));
  const std::string lightest = top_row(browser);
  CHECK(lightest.starts_with("[pruned]|"));
  browser.open(pruned, browser.evaluate("location.hash"));
  CHECK(top_row(browser) == lightest);
  browser.fill("#search", "no such name");
  browser.click("#only-matches");
  CHECK(browser.text("#empty") == "No stack matches, unless it is among the pruned ones.");
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_CASE("a comparison shows what grew, shrank, came and went, at equal time") {
  Contents before;
  Contents after;
  add_profile(before, "cpu", {{"cpu", "milliseconds"}, {"old", "count"}},
              {{"main;steady", {100, 1}}, {"main;gone", {50, 1}}, {"main;worse", {50, 1}}});
  add_profile(after, "cpu", {{"new", "count"}, {"cpu", "milliseconds"}},
              {{"main;worse", {1, 400}}, {"main;steady", {1, 200}}});
  add_profile(after, "heap", {{"space", "bytes"}}, {{"main", {1}}});

  Browser browser;
  browser.open(diff_html({before, "monday.tar", {{"cpu", 2}}}, {after, "tuesday.tar"}));
  CHECK(browser.text("#tabs :is(b, span)") == "cpu|+200ms");
  CHECK_CONTAINS(browser.text("#about"), "old values are multiplied by 2");
  CHECK(drawn_frames(browser) == "all 100|main 100|worse 50,steady 40,gone 10");
  CHECK(browser.text(".frame.grew") == "all|main|worse");
  CHECK(browser.text(".frame.shrank") == "gone");
  CHECK(top_row(browser).starts_with("worse|+300ms|100ms \u2192 400ms"));
  browser.choose("#width-rule", "old");
  CHECK(drawn_frames(browser) == "all 100|main 100|steady 50,gone 25,worse 25");
  CHECK(browser.text("#gaps .text") == "heap only the new bundle has it");
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_SUITE_END();

}  // namespace profpack::test
