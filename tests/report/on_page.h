// What a reader sees in the page's graph and table.
#pragma once

#include <fmt/format.h>

#include <string>

#include "browser.h"

namespace profpack::test {

inline std::string frame(const std::string& name) {
  return fmt::format(".frame[aria-label='{}']", name);
}

// Row by row, each frame with its percentage of the width: "all 100|main 100|a 60,b 40".
inline std::string drawn_frames(Browser& browser) {
  return browser.evaluate(R"((() => {
    const whole = document.getElementById('flame').getBoundingClientRect().width;
    const boxes = [...document.querySelectorAll('.frame')].map(
        (frame) => [frame.ariaLabel, frame.getBoundingClientRect()]);
    boxes.sort(([, a], [, b]) => a.y - b.y || a.x - b.x);
    return [...Map.groupBy(boxes, ([, box]) => box.y).values()].map(
        (row) => row.map(([name, box]) => `${name} ${Math.round(100 * box.width / whole)}`)).join('|');
  })())");
}

inline std::string top_row(Browser& browser) {
  return browser.text("#top-rows tr:first-child :is(button, b, small)");
}

inline constexpr const char* kWholeShop =
    "all 100|main 100|serve 80,mail 20|parse 40,render 30,copy 20|copy 30";

}  // namespace profpack::test
