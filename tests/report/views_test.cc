// Getting to a view of the page and back: links, the address, filters, the search, and a phone.
#include <ranges>

#include "agent/analysis/merger.h"
#include "agent/findings/finding.h"
#include "agent/report/html.h"
#include "made_up.h"
#include "on_page.h"
#include "testing.h"

namespace profpack::test {
namespace {

const std::string kSort = "std::sort<std::vector<Order, std::allocator<Order> >::iterator>";

std::string tab(Browser& browser) { return browser.text("#tabs [aria-selected=true] b"); }

std::string chosen(Browser& browser) { return browser.text("#details :is(code, span)"); }

std::string options_of(Browser& browser, const std::string& label) {
  return browser.evaluate(fmt::format(
      "[...document.querySelector('[name={}]').options].map(({{text}}) => text).join('|')", label));
}

void follow_finding(Browser& browser, const std::string& words) {
  browser.click(browser.evaluate(fmt::format(
      R"(`.finding:nth-child(${{1 + [...document.querySelectorAll('.finding')].findIndex(
             (finding) => finding.textContent.includes('{}'))}}) .graph-link`)",
      words)));
}

// Whether all of it is in the window, with nothing on top of it.
bool is_in_sight(Browser& browser, const std::string& selector) {
  return browser.evaluate(fmt::format(R"(((element) => {{
    const {{left, right, top, bottom}} = element.getClientRects()[0];
    return [[left + 3, top + 3], [right - 3, bottom - 3]].every(
        ([x, y]) => element.contains(document.elementFromPoint(x, y)));
  }})(document.querySelector('{}')))",
                                      selector)) == "true";
}

// Its work is all in the runtime's functions, and `grow` allocates for three callers.
Contents store() {
  Contents contents = contents_with(R"json({"findings": [
    {"kind": "resident_growth", "severity": "info", "text": "resident memory growing: fill",
     "sentence": {"function": "fill"}},
    {"kind": "fragmentation", "severity": "info", "text": "fragmentation: 1 GiB is free"},
    {"kind": "heap_growth", "severity": "info", "text": "heap growing, by an older release",
     "evidence": [{"stack": ["std::allocate", "load (load.cc:3)", "main"]}]},
    {"kind": "descriptor_limit", "severity": "info", "text": "descriptors: no graph has them"},
    {"kind": "waiting", "severity": "info", "text": "waiting for the disk: under commit",
     "sentence": {"function": "commit"}}]})json");
  add_profile(contents, "cpu", {{"cpu", "nanoseconds"}},
              {{"main;serve;rank;" + kSort, {400'000'000}},
               {"main;serve;retry;rank;std::copy", {200'000'000}},
               {"main;serve;parse", {300'000'000}},
               {"main;load;std::copy", {100'000'000}}});
  add_profile(contents, "heap", {{"inuse_space", "bytes"}, {"inuse_objects", "count"}},
              {{"main;serve;remember;grow;std::allocate", {6 << 20, 1}},
               {"main;serve;parse;grow;std::allocate", {1 << 20, 1}},
               {"main;serve;rank;grow;std::allocate", {1 << 20, 1}},
               {"main;load;std::allocate", {2 << 20, 9}}});
  add_profile(contents, "resident", {{"resident", "bytes"}},
              {{"main;fill;std::copy", {3 << 20}}, {"main;load", {1 << 20}}});
  add_profile(contents, "wall", {{"wall", "milliseconds"}, {"busy", "milliseconds"}},
              {{"main;commit;std::sync", {700, 700}, {{"state", "blocked"}}},
               {"main;commit", {300, 300}, {{"state", "running"}}}});
  add_profile_findings(contents);
  return contents;
}

// On host a, "cron" has a fifth of the CPU time. On host b, "shop" has the rest, in two threads.
Contents merged() {
  const auto bundle = [](const std::string& host, const std::string& name, const char* pid) {
    Contents contents = contents_with(fmt::format(
        R"({{"host": "{}", "processes": [{{"pid": {}, "name": "{}"}}]}})", host, pid, name));
    const auto in = [&](const char* thread) {
      return std::vector<Label>{{"pid", pid}, {"process", name}, {"thread", thread}};
    };
    const std::vector<ValueType> cpu{{"cpu", "nanoseconds"}};
    if (name == "cron") {
      add_profile(contents, "cpu", cpu, {{"main;rotate", {200'000'000}, in("timer")}});
      add_profile(contents, "mutex", {{"delay", "nanoseconds"}}, {{"main", {7}, in("timer")}});
    } else {
      add_profile(
          contents, "cpu", cpu,
          {{"main;serve", {500'000'000}, in("web")}, {"main;pay", {300'000'000}, in("bank")}});
    }
    add_profile(contents, "heap", {{"inuse_space", "bytes"}},
                {{"main;start_" + name, {1024}, {{"pid", pid}, {"process", name}}}});
    return as_input({std::move(contents)}, host);
  };
  Merger merger;
  merger.add(bundle("a", "cron", "1"));
  merger.add(bundle("b", "shop", "2"));
  return std::move(merger).finish();
}

void check_own_functions(Browser& browser) {
  CHECK_CONTAINS(browser.text("#findings"), "60.0% of the CPU time is spent by rank");
  CHECK(top_row(browser) == "rank|600ms|60.0%|600ms|60.0%");
  CHECK(browser.text("#top-rows button") == "rank|parse|load|main|serve|retry");
  browser.click("#all-functions");
  CHECK(top_row(browser) == "std::sort<>|400ms|40.0%|400ms|40.0%");
}

void check_links(Browser& browser) {
  follow_finding(browser, "hottest path");
  CHECK(chosen(browser).starts_with("serve|Total 600ms (60.0%)"));  // where its two stacks part
  CHECK(browser.text(".frame.match") == "rank|rank");

  follow_finding(browser, "remember holds 6.00 MiB");
  CHECK(tab(browser) == "heap");
  CHECK(drawn_frames(browser) ==
        "all 100|main 100|serve 100|remember 100|grow 100|std::allocate 100");
  CHECK(top_row(browser) == "remember|6.00 MiB|60.0%|6.00 MiB|60.0%");
  CHECK(is_in_sight(browser, "#cursor"));

  for (const auto& [words, view] : {std::pair{"resident memory", "resident fill|Total 3.00 MiB"},
                                    {"fragmentation", "heap all|Total 10.0 MiB"},
                                    {"older release", "heap load|Total 2.00 MiB"},
                                    {"the disk", "wall commit|Total 700ms"}}) {
    follow_finding(browser, words);
    CHECK_CONTAINS(tab(browser) + " " + chosen(browser), view);
  }
  browser.press("1");  // a state means something else in each profile, so that filter goes
  CHECK(browser.text("#cuts").empty());
  CHECK(browser.text(".finding:not(:has(.graph-link)) .text") == "descriptors: no graph has them");
}

void check_link_to_history(Browser& browser) {
  Contents contents = contents_with(R"({"findings": [
      {"kind": "recent_spike", "text": "step in memory: from 3 to 1 s ago it rose"},
      {"kind": "recent_spike", "text": "spike: in the last 1 s CPU was high"}]})");
  std::vector<MadeUpSample> samples;
  for (const int ago : {4, 3, 2, 1}) {
    samples.push_back({fmt::format("step_{}", ago),
                       {1'000'000, 1'000'000, 1'000'000},
                       {{"state", "running"}, {"ago", ago}}});
  }
  add_profile(contents, "recent",
              {{"wall", "nanoseconds"}, {"cpu", "nanoseconds"}, {"busy", "nanoseconds"}}, samples);
  contents.files = {{"system/history.json", R"({"steps": [{"ago": 4, "seconds": 1},
      {"ago": 3, "seconds": 1}, {"ago": 2, "seconds": 1}, {"ago": 1, "seconds": 1}]})"}};
  browser.open(report_html(contents));
  follow_finding(browser, "step in memory");
  CHECK(drawn_frames(browser) == "all 100|step_3 50,step_2 50");
  follow_finding(browser, "spike");
  CHECK(drawn_frames(browser) == "all 100|step_1 100");
  browser.go_back();
  CHECK(browser.text("#period") == "from 3 to 1 s ago");
}

void check_search_by_shown_name(Browser& browser) {
  for (const char* query : {"std::sort<>", " std::sort<> ", "\"std::sort<>\" ", "/sort<>$/"}) {
    INFO(query);
    browser.fill("#search", query);
    CHECK(browser.text("#matches") == "Matches: 400ms (40.0%)");
  }
  browser.fill("#search", "copy");
  browser.click(frame("serve"));
  CHECK(browser.text("#matches") == "Matches: 200ms (20.0%) in this zoom, 300ms (30.0%) in all");
  browser.click(frame("parse"));
  CHECK(browser.text("#matches") == "No match in this zoom, 300ms (30.0%) in all");

  browser.press("Escape");
  browser.click("#all-functions");
  browser.click("#top-rows button");
  CHECK(browser.evaluate("search.value") == "\"std::sort<>\"");
  CHECK(browser.evaluate("document.activeElement.title") == kSort);
}

// All that a reader sees of the view.
std::string view_in(Browser& browser) {
  return fmt::format(
      "{} {} {} {} {}", tab(browser), drawn_frames(browser), top_row(browser),
      browser.text("#panel [aria-pressed=true], [aria-sort=descending], #about, #reset"),
      browser.evaluate("[...panel.querySelectorAll('input, select')].map(({value}) => value)"));
}

}  // namespace

TEST_SUITE_BEGIN("report");

TEST_CASE("findings link to their graphs, the table has their figures, and shown names are found") {
  Browser browser;
  browser.open(report_html(store()));
  check_own_functions(browser);
  check_search_by_shown_name(browser);
  check_links(browser);
  check_link_to_history(browser);

  Contents stuck = contents_with(R"({"findings": [{"kind": "deadlock", "evidence": [
      {"stack": ["std::lock", "pay"]}, {"stack": ["std::lock", "refund"]}]}]})");
  add_profile(stuck, "goroutine", {{"goroutine", "count"}},
              {{"run;pay;std::lock", {1}}, {"run;refund;std::lock", {1}}, {"run;idle", {9}}});
  browser.open(report_html(stuck));
  browser.click(".graph-link");
  CHECK(drawn_frames(browser) == "all 100|run 100|pay 50,refund 50|std::lock 50,std::lock 50");

  Child crash{{profpack(), "run", "-q", "-o", "crash.tar", "--", target("faults"), "null_read"}};
  crash.finish();
  browser.open(OpenedBundle::from_file("crash.tar").files.at("report.html"));
  follow_finding(browser, "crash in null_read");
  CHECK(tab(browser) == "goroutine");
  CHECK(chosen(browser).starts_with("null_read|Total 1 "));
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_CASE("the address holds the view, Back undoes a step, and Esc and Reset undo all") {
  const std::string html = report_html(shop());
  Browser browser;
  browser.open(html);
  std::vector<std::string> views{view_in(browser)};
  const auto note_step = [&] {
    CHECK(view_in(browser) != views.back());
    views.push_back(view_in(browser));
  };
  for (const char* control : {"#invert", ".frame[aria-label=copy]", "#by-total"}) {
    browser.click(control);
    note_step();
  }
  browser.choose("[name=process]", "shop 10");
  note_step();
  for (const char* key : {"/", "r", "e", "n"}) browser.press(key);
  note_step();
  const std::string searched = browser.evaluate("location.hash");
  browser.click("#tabs > :nth-child(2)");
  note_step();
  browser.choose("#column", "inuse_objects");
  browser.click("#links a");
  const std::string last = view_in(browser);
  const std::string address = browser.evaluate("location.hash");
  for (const std::string& view : std::views::reverse(views)) {
    browser.go_back();
    CHECK(view_in(browser) == view);
  }

  browser.open(html, address);
  CHECK(view_in(browser) == last);
  browser.open(html, searched);
  CHECK(view_in(browser) == views.at(5));
  browser.click("#search");
  browser.press("Escape");
  CHECK(view_in(browser) == views.front());
  browser.go_back();
  browser.click("#reset");
  CHECK(view_in(browser) == views.front());
  CHECK(browser.evaluate("document.activeElement.id") == "flame");

  browser.open(html, "#profile=gone&value=gone&zoom=.%&width=x&range=1&by.gone=<b>");
  CHECK(drawn_frames(browser) == kWholeShop);
  CHECK(browser.text("#cuts") == "This profile cannot be filtered by gone <b>.");
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_CASE("a merged report names all its programs, and a filter holds in every tab and figure") {
  Browser browser;
  browser.open(report_html(merged()));
  CHECK(browser.text("h1") == "cron and shop");
  CHECK(options_of(browser, "thread") == "all|bank|timer|web");
  browser.choose("[name=thread]", "timer");
  browser.choose("[name=process]", "shop 2");
  CHECK(options_of(browser, "thread") == "all|bank|web");
  CHECK(browser.text("#tabs :is(b, span)") ==
        "cpu|800ms of 1.00s|mutex|0s of 7ns|heap|1.00 KiB of 2.00 KiB");
  CHECK(browser.text("#about").starts_with("only process shop 2: 800ms of 1.00s"));

  browser.choose("[name=thread]", "web");
  browser.click("#tabs > :nth-child(3)");
  CHECK(drawn_frames(browser) == "all 100|main 100|start_shop 100");
  CHECK(browser.text("#cuts") == "This profile cannot be filtered by thread web.");
  browser.click("#tabs > :nth-child(2)");  // which only cron has
  CHECK_CONTAINS(browser.text("#empty"), "Nothing is recorded for this choice");

  follow_finding(browser, "busiest program: shop has 80.0%");
  CHECK(drawn_frames(browser) == "all 100|main 100|serve 63,pay 38");
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_CASE("a comparison leads with what changed most, and opens on that profile") {
  const auto side = [](std::int64_t milliseconds, std::int64_t mebibytes) {
    Contents contents;
    add_profile(contents, "cpu", {{"cpu", "nanoseconds"}},
                {{"main;steady", {600'000'000}}, {"main;parse", {milliseconds * 1'000'000}}});
    add_profile(contents, "mutex", {{"delay", "nanoseconds"}},
                {{"main;next_to_nothing", {mebibytes}}});
    add_profile(contents, "heap", {{"inuse_space", "bytes"}},
                {{"main;leak;std::allocate", {mebibytes << 20}}, {"main;load", {4 << 20}}});
    return contents;
  };
  const Contents before = side(400, 1);
  const Contents after = side(200, 9);
  Browser browser;
  browser.open(diff_html({before, "old"}, {after, "new"}));
  CHECK(
      browser.text("#changes .text") ==
      "leak +8.00 MiB in heap, from 1.00 MiB to 9.00 MiB|parse -200ms in cpu, from 400ms to 200ms");
  CHECK(tab(browser) == "heap");
  CHECK(top_row(browser).starts_with("leak|+8.00 MiB|"));
  follow_finding(browser, "parse");
  CHECK(chosen(browser).starts_with("parse|Total -200ms"));

  browser.open(diff_html({before, "old"}, {before, "the same"}));
  CHECK(browser.text("#changes p") == "No one function changed much.");
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_CASE("on a phone and on a laptop, names, tabs and the keyboard's place stay in sight") {
  const std::string scopes = "inventory::storage::columnar::SegmentWriter::";
  std::vector<MadeUpSample> samples(12);
  for (int index = 0; index < std::ssize(samples); ++index) {
    samples[index] = {fmt::format("main;{}flush_{}", scopes, index), {index < 2 ? 100 : 1}};
  }
  for (int depth = 0; depth < 40; ++depth) samples[0].stack += fmt::format(";f{}", depth);
  Contents contents;
  for (const char* name : {"cpu", "goroutine", "block", "mutex", "heap", "allocs", "resident"}) {
    add_profile(contents, name, {{"samples", "count"}}, samples);
  }
  Browser browser;
  for (const int width : {1280, 400}) {
    INFO(width);
    browser.resize(width, 600);
    browser.open(report_html(contents));
    CHECK(browser.evaluate(R"([document.documentElement, tabs, ...document.querySelectorAll(
        '.function, .function *')].every((box) => box.scrollWidth <= box.clientWidth))") == "true");
    browser.press("7");
    CHECK(is_in_sight(browser, "[aria-selected=true]"));
    CHECK(browser.text(frame(scopes + "flush_1")) ==
          (width == 400 ? "SegmentWriter::flush_1" : scopes + "flush_1"));

    browser.evaluate("flame.focus({preventScroll: true})");
    for (int depth = 1; depth <= 30; ++depth) {
      browser.press("ArrowDown");
      if (depth % 10 != 1) continue;
      CHECK(is_in_sight(browser, "#cursor"));
      CHECK(is_in_sight(browser, "#details span"));
    }
    CHECK(browser.text("#details code") == "f27");

    browser.click("#more");
    CHECK(browser.text("#more").empty());
    CHECK(browser.evaluate("document.activeElement.closest('tr').sectionRowIndex") == "10");
  }
  CHECK_MESSAGE(browser.complaints().empty(), browser.complaints());
}

TEST_SUITE_END();

}  // namespace profpack::test
