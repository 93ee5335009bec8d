#include <fmt/format.h>
#include <unistd.h>

#include "agent/capture/request.h"
#include "agent/cli/console.h"
#include "agent/cli/reading_options.h"
#include "collectors/base/clock.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

Selector selector_of(const SelectionOptions& options) {
  Selector selector{.tags = make_request({.tags = options.tags}).tags};
  if (options.since) selector.since = parse_moment(*options.since, "--since");
  if (options.until) selector.until = parse_moment(*options.until, "--until");
  if (selector.since && !selector.spans(*selector.since)) {
    throw BadInput{"--since is not before --until, so no bundle would be selected; swap them"};
  }
  return selector;
}

Repeats repeats_of(const SelectionOptions& options) {
  const std::string name = options.repeats.value_or(options.since ? "span" : "last");
  if (name == "last") return Repeats::kLast;
  if (name == "span") return Repeats::kSpan;
  if (name == "sum") return Repeats::kSum;
  throw BadInput{fmt::format("--repeats: unknown value '{}'; choose from last, span, sum", name)};
}

// One line on a terminal. Elsewhere a line now and then, so that a log shows signs of life.
class Progress {
 public:
  void show(std::size_t read, std::size_t all) {
    if (read == all) return clear();
    if (Clock::now() - shown_at_ < (is_terminal_ ? 200ms : 5s)) return;
    shown_at_ = Clock::now();
    is_drawn_ = is_terminal_;
    print_status(fmt::format("read {} of {} bundles{}", read, all, is_terminal_ ? '\r' : '\n'));
  }

  void clear() {
    if (std::exchange(is_drawn_, false)) print_status(fmt::format("{:40}\r", ""));
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_drawn_ = false;
  Clock::time_point shown_at_ = Clock::now();
};

Merged merge_listed(std::vector<ListedBundle> bundles, const Selector& selector, Repeats repeats,
                    bool is_quiet) {
  Progress progress;
  const auto on_skip = [&](const std::string& name, const std::string& problem) {
    progress.clear();
    print_message(fmt::format("skipped {}: {}", name, problem));
  };
  const auto on_progress = [&](std::size_t read, std::size_t all) {
    if (!is_quiet) progress.show(read, all);
  };
  return merge_all(std::move(bundles), selector, repeats, {on_skip, on_progress});
}

}  // namespace

Options options_of(SelectionOptions& selection) {
  return {
      {"since", &selection.since, "TIME",
       "Only bundles from then on: 2026-01-02T15:04Z, a date, or as long ago as 2h"},
      {"until", &selection.until, "TIME", "Only bundles from before then"},
      {"tag", &selection.tags, "KEY=VALUE", "Only bundles with this tag; repeatable"},
      {"repeats", &selection.repeats, "RULE",
       "Of a process in several bundles, take the last, the span from first to last, or the sum "
       "[last; with --since, span]"}};
}

Merged merge_selected(const std::vector<std::string>& places, const SelectionOptions& options,
                      bool is_quiet) {
  const Selector selector = selector_of(options);
  const Repeats repeats = repeats_of(options);
  return merge_listed(list_bundles(places, selector), selector, repeats, is_quiet);
}

Input read_selected(const std::string& place, const SelectionOptions& options) {
  const Selector selector = selector_of(options);
  const Repeats repeats = repeats_of(options);
  std::vector<ListedBundle> bundles = list_bundles({place}, selector);
  if (bundles.size() == 1) {
    Input input = bundles.front().read();
    if (selector.admits(input.contents.manifest)) return input;
    bundles.clear();
  }
  Input input{{merge_listed(std::move(bundles), selector, repeats, false).contents},
              printable(place)};
  for (const manifest::Source& source : input.contents.manifest.sources()) {
    if (source.has_skipped()) input.damage.push_back(source.name() + " is left out");
  }
  return input;
}

}  // namespace profpack
