// Most profiles tell of a process's whole life so far, or of one instant. Two bundles of that
// process then overlap, and adding both would count it twice. This keeps what is new in each.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "agent/bundle/contents.h"
#include "agent/bundle/times.h"

namespace profpack {

class Sightings {
 public:
  // For the profiles of one bundle, by name: the pids whose samples are meant.
  using Parts = std::map<std::string, std::set<std::string>>;

  // Takes out of a bundle what a later one has superseded. They must come newest first: false if
  // this one is later than one that has been kept in its place.
  bool keep_news(std::size_t number, Contents& contents);

  // Of processes.
  struct Census {
    std::size_t repeated = 0;      // in more than one bundle
    std::size_t without_span = 0;  // in only one, with running totals from before `since`
    std::size_t replaced = 0;      // a namesake on its host started after its last bundle
  };
  [[nodiscard]] Census census(std::optional<Moment> since) const;

  // Each process's first bundle, by number: what must be subtracted to leave what happened after.
  // A process that started at `since` or later needs none.
  [[nodiscard]] std::map<std::size_t, Parts> baselines(std::optional<Moment> since) const;

  // Leaves only those parts, with the sign of each running total turned.
  static void negate(Contents& contents, const Parts& parts);

 private:
  struct Span {
    std::int64_t newest_ns = 0;
    std::int64_t oldest_ns = 0;
    std::size_t oldest_number = 0;
    bool is_running_total = false;
  };
  struct Life {
    std::optional<Moment> started;
    std::optional<Moment> died;
    Moment last_seen;
    std::map<std::string, Span> profiles;
    bool is_repeated = false;

    [[nodiscard]] bool lies_after(std::optional<Moment> time) const {
      return time && started && *started >= *time;
    }
  };

  Life& life_of(const manifest::Manifest& manifest, const manifest::Process& process);

  // By host, pid and name, which every restart of a container has in common.
  std::map<std::tuple<std::string, int, std::string>, std::vector<Life>> lives_;
};

}  // namespace profpack
