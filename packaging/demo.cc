// A small service with three faults to find: a hot function, a leak and a contended lock.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace demo {

constexpr auto kLifetime = std::chrono::seconds{60};
constexpr std::size_t kMostResponses = 4000;

class Service {
 public:
  void serve() {
    std::mt19937 random{std::random_device{}()};
    const auto end = std::chrono::steady_clock::now() + kLifetime;
    while (std::chrono::steady_clock::now() < end) remember_response(rank_results(random));
  }

 private:
  [[gnu::noinline]] static std::uint64_t rank_results(std::mt19937& random) {
    std::vector<std::uint64_t> scores(20'000);
    std::ranges::generate(scores, std::ref(random));
    std::ranges::sort(scores);
    return scores.back();
  }

  [[gnu::noinline]] void remember_response(std::uint64_t best) {
    const std::scoped_lock lock{mutex_};
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    if (responses_.size() < kMostResponses) {
      responses_.emplace_back(16'000, static_cast<char>(best));
    }
  }

  std::mutex mutex_;
  std::vector<std::string> responses_;
};

}  // namespace demo

int main() {
  demo::Service service;
  std::thread first{&demo::Service::serve, &service};
  std::thread second{&demo::Service::serve, &service};
  std::puts("ready");
  std::fflush(stdout);
  service.serve();
  first.join();
  second.join();
}
