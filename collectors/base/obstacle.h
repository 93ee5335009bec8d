// The errors that are shown to the user, each with its remedy.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace profpack {

// Why something is missing, and what the user can do about it.
struct Obstacle {
  std::string reason;
  std::string remedy;

  bool operator==(const Obstacle&) const = default;
};

inline constexpr auto kRestartRemedy = "start it with: profpack run --exec -- COMMAND";

// Joins the obstacles of two alternatives that both failed.
inline Obstacle either(const Obstacle& first, const Obstacle& second) {
  return {first.reason + ", and " + second.reason, first.remedy + "; or " + second.remedy};
}

inline Obstacle in_process(int pid, const Obstacle& obstacle) {
  return {"pid " + std::to_string(pid) + ": " + obstacle.reason, obstacle.remedy};
}

// This target or host cannot give what was asked for. Any other exception is a failure.
class Unavailable : public std::runtime_error {
 public:
  explicit Unavailable(Obstacle obstacle)
      : std::runtime_error(obstacle.reason + "; " + obstacle.remedy),
        obstacle_(std::move(obstacle)) {}
  Unavailable(std::string reason, std::string remedy)
      : Unavailable(Obstacle{std::move(reason), std::move(remedy)}) {}

  [[nodiscard]] const Obstacle& obstacle() const { return obstacle_; }

 private:
  Obstacle obstacle_;
};

// The user's input is invalid. The message says why, and how to correct it.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace profpack
