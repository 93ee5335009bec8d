#include "html.h"

#include "summary.h"

namespace profpack {
namespace {

std::string page_of(const std::string& text) {
  std::string page = "<!doctype html><meta charset=utf-8><title>profpack</title><pre>";
  for (const char letter : text) {
    page += letter == '<' ? "&lt;" : letter == '&' ? "&amp;" : std::string{letter};
  }
  return page + "</pre>\n";
}

}  // namespace

std::string report_html(const Contents& contents) { return page_of(summary_text(contents)); }

std::string diff_html(const DiffSide& before, const DiffSide& after) {
  return page_of(summary_text(before.contents) + "\n" + summary_text(after.contents));
}

}  // namespace profpack
