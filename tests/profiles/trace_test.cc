#include <algorithm>
#include <cmath>
#include <set>

#include "proto/trace.pb.h"
#include "testing.h"

namespace profpack::test {
namespace {

namespace pb = perfetto::protos;

// Reads a trace as Perfetto does, and checks what it would silently drop.
struct OpenedTrace {
  explicit OpenedTrace(const OpenedBundle& bundle) {
    pb::Trace trace;
    REQUIRE(trace.ParseFromString(gunzip(bundle.files.at("profiles/trace.pb.gz"))));
    REQUIRE((trace.packet(0).sequence_flags() & 1) != 0);
    for (const pb::TracePacket& packet : trace.packet()) {
      if (packet.trusted_packet_sequence_id() == 0) FAIL("a packet has no sequence");
      if (packet.has_track_descriptor()) add_track(packet.track_descriptor());
      if (packet.has_track_event()) {
        add_event(packet.track_event(), static_cast<double>(packet.timestamp()));
      }
      for (const auto& name : packet.interned_data().function_names()) {
        names[name.iid()] = name.str();
      }
      for (const auto& frame : packet.interned_data().frames()) {
        frames[frame.iid()] = names.at(frame.function_name_id());
      }
      for (const auto& stack : packet.interned_data().callstacks()) {
        for (const std::uint64_t id : stack.frame_ids()) stacks[stack.iid()] += frames.at(id) + ";";
      }
      if (packet.has_perf_sample()) {
        samples.push_back(stacks.at(packet.perf_sample().callstack_iid()));
      }
    }
    CHECK(open.empty());
  }

  void add_track(const pb::TrackDescriptor& track) {
    tracks[track.uuid()] = track.has_thread() ? track.thread().thread_name() : track.name();
  }

  void add_event(const pb::TrackEvent& event, double time) {
    const std::string& track = tracks.at(event.track_uuid());
    flows_begun.insert(event.flow_ids().begin(), event.flow_ids().end());
    flows_ended.insert(event.terminating_flow_ids().begin(), event.terminating_flow_ids().end());
    if (event.type() == pb::TrackEvent::COUNTER) {
      counters[track].push_back(event.double_counter_value());
    }
    if (event.type() == pb::TrackEvent::SLICE_BEGIN) {
      open[event.track_uuid()] = {event.name(), time};
    }
    if (event.type() != pb::TrackEvent::SLICE_END) return;
    const auto [name, start] = open.at(event.track_uuid());
    time_in[track + "/" + name] += time - start;
    open.erase(event.track_uuid());
  }

  std::map<std::uint64_t, std::string> tracks, names, frames, stacks;
  std::map<std::uint64_t, std::pair<std::string, double>> open;
  std::map<std::string, double> time_in;  // by "track/slice"
  std::map<std::string, std::vector<double>> counters;
  std::vector<std::string> samples;  // root first
  std::set<std::uint64_t> flows_begun, flows_ended;
};

}  // namespace

TEST_SUITE_BEGIN("trace");

TEST_CASE("a trace has each thread's states, CPU samples and counters, also under --cpu 0") {
  const std::string source = each_cpu_source();
  const Target busy{with_probe({target("busy")}), host_with(source)};
  const OpenedBundle bundle =
      capture(busy, {"--cpu", "0", "--trace", "1s", "--cpu-hz", "500"}, host_with(source));
  CHECK(bundle.paths.at(6) == "profiles/trace.pb.gz");
  CHECK(bundle["trace"].status == (source == "timer" ? "partial" : "ok"));

  OpenedTrace trace{bundle};
  CHECK(trace.time_in["busy/waiting"] >= 1e9);
  CHECK(trace.time_in["worker/running"] + trace.time_in["worker/runnable"] >
        0.95 * trace.time_in["busy/waiting"]);
  CHECK(trace.counters["threads"].back() == 2);
  CHECK(trace.counters["resident memory"].back() > 1e6);
  CHECK(std::ranges::max(trace.counters["busy cores"]) > 0.1);
  // Over a shorter step, the kernel's coarse count would show false dips and spikes.
  CHECK(std::ssize(trace.counters["busy cores"]) <=
        1 + std::lround(trace.time_in["busy/waiting"] / 90e6));
  CHECK(std::ranges::count_if(trace.samples, [](const std::string& stack) {
          return contains(stack, "work_forever;split_work;heavy;");
        }) > 10);
}

TEST_CASE(
    "with the probe, lock waits are linked to their release; a cancel keeps the trace so far") {
  Arguments launcher;
  if (each_of({"one clock", "a time namespace"}) != "one clock") {
    launcher = {"unshare", "--time", "--monotonic=864000", "--fork", "--kill-child"};
    SKIP_UNLESS(run(launcher + Arguments{"true"}).status == 0, "time namespaces");
  }
  Target program{launcher + with_probe({target("waits")})};
  Child agent{
      {profpack(), "capture", program.id(), "--only", "trace", "--trace", "10m", "-o", "-"}};
  await_sampling(agent);
  program.command("convoy");
  agent.signal(SIGINT);
  const OpenedBundle bundle{agent.finish().out};
  CHECK(bundle.is_cancelled);

  OpenedTrace trace{bundle};
  CHECK_NEAR(trace.time_in["lock waits/lock wait"], program.fact("waited"),
             0.1 * program.fact("waited"));
  CHECK(trace.flows_begun.size() >= 54);
  CHECK(trace.flows_begun == trace.flows_ended);
}

TEST_CASE("under run, the trace is of the command's start") {
  REQUIRE(run({profpack(), "run", "--trace", "1m", "-o", "b.tar", "--", target("busy"), "brief"})
              .status == 0);
  const OpenedTrace trace{OpenedBundle::from_file("b.tar")};
  CHECK(std::ranges::count_if(trace.samples, [](const std::string& stack) {
          return contains(stack, "main;late_work;");
        }) > 10);
}

TEST_SUITE_END();

}  // namespace profpack::test
