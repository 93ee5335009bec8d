#include "collectors/feed/session.h"

#include <list>
#include <utility>

namespace profpack {
namespace {

constexpr std::size_t kMostSamplers = 8;

ProcessTree::Options with_cgroup(ProcessTree::Options options, std::string cgroup) {
  if (cgroup.empty()) return options;
  options.also_includes = [cgroup = std::move(cgroup)](const Process& process) {
    return is_in_cgroup(process, cgroup);
  };
  return options;
}

}  // namespace

struct Session::Shared {
  using Queue = std::vector<CpuSample>;

  CpuSettings settings;
  std::shared_ptr<ThreadStopper> stopper;
  std::unique_ptr<CpuSampler> sampler;
  std::mutex mutex;
  std::list<Queue> queues;
  FrameLog* log = nullptr;

  void distribute() {
    sampler->drain([&](const CpuSample& sample) {
      for (Queue& queue : queues) queue.push_back(sample);
      const std::scoped_lock lock{log->mutex};
      if (log->is_kept) log->frames.insert(sample.stack.frames.begin(), sample.stack.frames.end());
    });
  }
};

// Whichever subscriber drains the sampler does so for all of them.
class Session::Subscription final : public CpuSampler {
 public:
  explicit Subscription(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {
    const std::scoped_lock lock{shared_->mutex};
    if (!shared_->queues.empty()) shared_->distribute();  // what came before is not this window's
    why_not_perf = shared_->sampler->why_not_perf;
    queue_ = shared_->queues.emplace(shared_->queues.end());
  }
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription() override {
    const std::scoped_lock lock{shared_->mutex};
    shared_->queues.erase(queue_);
  }

  [[nodiscard]] const std::shared_ptr<Shared>& shared() const { return shared_; }

  [[nodiscard]] std::string_view source() const override { return shared_->sampler->source(); }
  [[nodiscard]] bool sees_kernel_time() const override {
    return shared_->sampler->sees_kernel_time();
  }

  [[nodiscard]] Duration patience() const override {
    const std::scoped_lock lock{shared_->mutex};
    return shared_->sampler->patience();
  }

  [[nodiscard]] std::vector<Obstacle> blind_spots() const override {
    const std::scoped_lock lock{shared_->mutex};
    return shared_->sampler->blind_spots();
  }

  void drain(const Sink& sink) override {
    Shared::Queue samples;
    {
      const std::scoped_lock lock{shared_->mutex};
      shared_->distribute();
      samples.swap(*queue_);
    }
    for (CpuSample& sample : samples) sink(std::move(sample));
  }

 private:
  std::shared_ptr<Shared> shared_;
  std::list<Shared::Queue>::iterator queue_;
};

Session::Session(Selection selection, ProcessTree::Options options)
    : tree_(std::move(selection.root),
            with_cgroup(std::move(options), std::move(selection.cgroup))) {}

std::unique_ptr<CpuSampler> Session::join_sampler(const CpuSettings& settings,
                                                  std::shared_ptr<ThreadStopper> stopper) {
  const std::scoped_lock lock{mutex_};
  std::erase_if(samplers_, [](const std::weak_ptr<Shared>& sampler) { return sampler.expired(); });
  for (const auto& candidate : samplers_) {
    auto shared = candidate.lock();
    if (shared && shared->settings == settings &&
        shared->stopper->is_allowed() == stopper->is_allowed()) {
      return std::make_unique<Subscription>(std::move(shared));
    }
  }
  if (samplers_.size() >= kMostSamplers) {
    throw Unavailable{"this target is being sampled in too many different ways at once",
                      "use the default rate and source, or wait"};
  }
  auto shared = std::make_shared<Shared>();
  shared->settings = settings;
  shared->log = &sampled_;
  shared->stopper = std::move(stopper);
  shared->sampler = start_cpu_sampler(tree_, *shared->stopper, settings);
  samplers_.push_back(shared);
  return std::make_unique<Subscription>(std::move(shared));
}

// A sampler that has no subscriber is not drained, so its samples wait for the next.
void Session::sample_without_gaps(const CpuSettings& settings,
                                  std::shared_ptr<ThreadStopper> stopper) {
  const auto subscription = join_sampler(settings, std::move(stopper));
  const std::scoped_lock lock{mutex_};
  lasting_sampler_ = static_cast<const Subscription&>(*subscription).shared();
}

std::set<Frame> Session::take_sampled_frames() {
  const std::scoped_lock lock{sampled_.mutex};
  sampled_.is_kept = true;
  return std::exchange(sampled_.frames, {});
}

}  // namespace profpack
