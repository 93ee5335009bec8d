#include "agent/report/stacks.h"

#include "agent/formats/json.h"
#include "agent/report/call_site.h"
#include "made_up.h"
#include "testing.h"

namespace profpack::test {
namespace {

using Strings = std::vector<std::string>;

// Location 1 has an inlined call; 2 has a module and no name; 3 has neither.
pprof::Profile three_locations() {
  pprof::Profile profile;
  parse_json(R"({
    "string_table": ["", "space", "bytes", "inner", "outer\u001b", "/lib/libz.so.1", "size", "n"],
    "sample_type": [{"type": 1, "unit": 2}, {"type": 7}], "default_sample_type": 1,
    "mapping": [{"id": 9, "memory_start": 4096, "file_offset": 256, "filename": 5}],
    "function": [{"id": 5, "name": 3}, {"id": 6, "name": 4}],
    "location": [{"id": 1, "line": [{"function_id": 5}, {"function_id": 6}]},
                 {"id": 2, "mapping_id": 9, "address": 4100}, {"id": 3, "address": 255}],
    "sample": [{"location_id": [1, 2, 3], "value": [7, 1], "label": [{"key": 6, "num": 64}]},
               {"value": [5, 1]}]})",
             profile);
  return profile;
}

Strings names_of(const Stacks& stacks, const Stacks::Sample& sample) {
  Strings names;
  names.reserve(sample.frames.size());
  for (const std::uint32_t frame : sample.frames) names.push_back(stacks.functions[frame].name);
  return names;
}

}  // namespace

TEST_SUITE_BEGIN("stacks");

TEST_CASE("inlined calls become frames, and a frame with no name is told by its place") {
  const Stacks stacks = stacks_of(three_locations());
  CHECK(names_of(stacks, stacks.samples.at(0)) ==
        Strings{"inner", "outer\\x1b", "libz.so.1+0x104", "0xff"});
  CHECK(names_of(stacks, stacks.samples.at(1)) == Strings{"[no stack]"});
  CHECK(stacks.label(stacks.samples.at(0), "size") == "64");
  CHECK(stacks.default_column == 0);
  CHECK(stacks.total(0) == 12);
}

TEST_CASE("a profile that inlining would blow up is refused") {
  pprof::Profile profile = three_locations();
  for (int count = 0; count < 10'000; ++count) {
    profile.mutable_location(0)->add_line()->set_function_id(5);
    profile.mutable_sample(0)->add_location_id(1);
  }
  CHECK_THROWS_WITH(stacks_of(profile), "the profile's stacks have more than 50000000 frames");
}

TEST_CASE("a recursive function is charged once for each stack") {
  Contents contents;
  add_profile(contents, "p", {{"n", "count"}},
              {{"main;walk;walk;leaf", {5}}, {"main;walk;walk", {2}}});
  const Stacks stacks = stacks_of(contents.profiles["p"].message.value_or(pprof::Profile{}));
  const auto top = [&](Ranking ranking) {
    std::string text;
    for (const auto& [function, flat, cumulative] : top_functions(stacks, 0, ranking)) {
      text += stacks.functions[function].name + " " + std::to_string(flat) + "/" +
              std::to_string(cumulative) + " ";
    }
    return text;
  };
  CHECK(top(Ranking::kFlat) == "leaf 5/5 walk 2/7 main 0/7 ");
  CHECK(top(Ranking::kCumulative) == "walk 2/7 main 0/7 leaf 5/5 ");
}

TEST_CASE("a value is written by its unit") {
  CHECK(value_text(1.5e9, "nanoseconds") == "1.50s");
  CHECK(value_text(250, "milliseconds") == "250ms");
  CHECK(value_text(9e18, "seconds") == "2,500,000,000,000,000h");
  CHECK(value_text(-12 << 20, "bytes") == "-12.0 MiB");
  CHECK(value_text(1'234'567, "count") == "1,234,567");
  CHECK(value_text(7, "widgets") == "7 widgets");
  CHECK(share_text(1, 8) == "12.5%");
  CHECK(share_text(0, 0) == "-");
}

TEST_CASE("a long name loses its template arguments or its package's folders, and nothing else") {
  const std::string items = "std::vector<std::pair<unsigned long, unsigned long> >";
  CHECK(short_name("Shelf<int>::stock") == "Shelf<int>::stock");
  CHECK(short_name("Shelf<" + items + " >::stock<int>") == "Shelf<>::stock<>");
  CHECK(short_name("std::operator<< <" + items + " >") == "std::operator<< <>");
  CHECK(short_name("Handle<" + items + " >::operator->") == "Handle<>::operator->");
  CHECK(short_name("example.org/some/rather/long/path/store.(*Shelf).Stock") ==
        "store.(*Shelf).Stock");
  for (const std::string& whole : {"<" + items + " as Drop>::drop", items + ">", "a<" + items}) {
    CHECK(short_name(whole) == whole);
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
