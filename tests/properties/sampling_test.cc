#include <cmath>
#include <random>

#include "repeats.h"
#include "testing.h"

namespace profpack::test {

TEST_SUITE_BEGIN("properties");

// Each size is an experiment of its own. Their errors, in standard deviations, must look like draws
// from a standard normal distribution: a bias would shift them, and samples that depend on each
// other would spread them too much or too little.
TEST_CASE("heap estimates are unbiased for blocks of any size, with the variance of fair draws") {
  const double rate = std::stod(each_of({"4096", "100000", "524288"}));
  const double samples_per_size = repeats(1500, 50'000);
  const auto chance_of = [&](int size) { return -std::expm1(-size / rate); };
  std::mt19937 random{static_cast<unsigned>(rate)};
  std::map<int, long> counts;
  Arguments command{target("shuffled")};
  for (int size = static_cast<int>(rate / 128); size < 2 * rate;) {
    counts[size] = std::lround(samples_per_size / chance_of(size));
    command = command + Arguments{std::to_string(size), std::to_string(counts[size])};
    size += size / 12 + 1 + static_cast<int>(random() % (size / 12));  // into another size class
  }
  const Target program{with_probe(command, {"--heap-rate", std::to_string(std::lround(rate))})};
  const OpenedProfile heap =
      capture(program, {"--cpu", "0", "--only", "heap"}).profile("heap").under("allocate_one");
  CHECK(heap.total("inuse_space") == 0);

  double sum = 0;
  double squares = 0;
  for (const auto& [size, count] : counts) {
    const double blocks = heap.where("bytes", std::to_string(size)).total("alloc_space") / size;
    const auto truth = static_cast<double>(count);
    const double error = (blocks - truth) / std::sqrt(truth * (1 / chance_of(size) - 1));
    CHECK_NEAR(error, 0, kSigmas + 1);  // one more, as there are so many
    sum += error;
    squares += error * error;
  }
  const auto sizes = static_cast<double>(counts.size());
  CHECK_NEAR(sum / std::sqrt(sizes), 0, kSigmas);
  // The cube root of a mean of squares is close to normal.
  const double variance = 2 / (9 * sizes);
  CHECK_NEAR(std::cbrt(squares / sizes), 1 - variance, kSigmas * std::sqrt(variance));
}

TEST_SUITE_END();

}  // namespace profpack::test
