#include <google/protobuf/io/coded_stream.h>

#include <algorithm>

#include "agent/encoding/profile_encoder.h"
#include "collectors/base/text.h"
#include "proto/trace.pb.h"

namespace profpack {
namespace {

namespace pb = perfetto::protos;
using State = RunState;

constexpr std::uint32_t kStateCleared = 1;
constexpr std::uint32_t kNeedsState = 2;
constexpr std::uint64_t kOnlyMapping = 1;

// One frame for each name. A packet defines those that it is the first to use.
class FrameTable {
 public:
  void append(std::vector<SourceFrame> leaf_first, pb::Callstack& stack, pb::InternedData& data) {
    std::ranges::reverse(leaf_first);  // Perfetto wants the root first
    for (const SourceFrame& frame : leaf_first) {
      const auto [known, is_new] = ids_.try_emplace(frame.name, ids_.size() + 1);
      stack.add_frame_ids(known->second);
      if (!is_new) continue;
      pb::InternedString& name = *data.add_function_names();
      name.set_iid(known->second);
      name.set_str(frame.name);
      pb::Frame& entry = *data.add_frames();
      entry.set_iid(known->second);
      entry.set_function_name_id(known->second);
      entry.set_mapping_id(kOnlyMapping);
      entry.set_rel_pc(known->second);
    }
  }

 private:
  std::map<std::string, std::uint64_t> ids_;
};

class TraceEncoder {
 public:
  TraceEncoder(const RawTrace& trace, Symbolizer& symbolizer)
      : trace_(trace), symbolizer_(symbolizer) {}

  std::string encode() && {
    // Perfetto drops a stack whose frames have no mapping.
    packet().mutable_interned_data()->add_mappings()->set_iid(kOnlyMapping);
    pending_.mutable_packet(0)->set_sequence_flags(kStateCleared | kNeedsState);
    for (const auto& [pid, process] : trace_.processes) add_process(pid, process);
    pending_.AppendToString(&bytes_);
    return std::move(bytes_);
  }

 private:
  // A trace is its packets one after another, so each is written out when the next begins.
  pb::TracePacket& packet() {
    pending_.AppendToString(&bytes_);
    pending_.Clear();
    pb::TracePacket& next = *pending_.add_packet();
    next.set_trusted_packet_sequence_id(1);
    next.set_sequence_flags(kNeedsState);
    return next;
  }

  pb::TracePacket& packet_at(Clock::time_point time) {
    pb::TracePacket& next = packet();
    next.set_timestamp(time.time_since_epoch().count());
    return next;
  }

  pb::TrackDescriptor& add_track(std::uint64_t parent = 0) {
    pb::TrackDescriptor& track = *packet().mutable_track_descriptor();
    track.set_uuid(++last_id_);
    if (parent != 0) track.set_parent_uuid(parent);
    return track;
  }

  pb::TrackEvent& add_event(std::uint64_t track, Clock::time_point time,
                            pb::TrackEvent::Type type) {
    pb::TrackEvent& event = *packet_at(time).mutable_track_event();
    event.set_track_uuid(track);
    event.set_type(type);
    return event;
  }

  void add_process(pid_t pid, const ProcessTrace& process) {
    pb::ProcessDescriptor& descriptor = *add_track().mutable_process();
    descriptor.set_pid(pid);
    descriptor.set_process_name(printable(process.name));
    const std::uint64_t process_track = last_id_;
    add_counter(process_track, process, "resident memory", pb::CounterDescriptor::BYTES,
                &ProcessTrace::Reading::resident_bytes);
    add_counter(process_track, process, "threads", pb::CounterDescriptor::COUNT,
                &ProcessTrace::Reading::threads);
    add_counter(process_track, process, "busy cores", pb::CounterDescriptor::COUNT,
                &ProcessTrace::Reading::busy_cores);

    std::map<pid_t, std::uint64_t> tracks;
    for (const auto& [tid, thread] : process.threads) {
      pb::ThreadDescriptor& about = *add_track().mutable_thread();
      about.set_pid(pid);
      about.set_tid(tid);
      about.set_thread_name(printable(thread.name));
      tracks[tid] = last_id_;
      add_states(last_id_, thread);
      for (const ProcessTrace::Sample& sample : thread.samples) add_sample(pid, tid, sample);
    }
    for (const auto& [tid, thread] : process.threads) {
      add_lock_waits(thread, tracks.at(tid), tracks);
    }
  }

  void add_counter(std::uint64_t parent, const ProcessTrace& process, const char* name,
                   pb::CounterDescriptor::Unit unit, auto field) {
    pb::TrackDescriptor& track = add_track(parent);
    track.set_name(name);
    track.mutable_counter()->set_unit(unit);
    for (const ProcessTrace::Reading& reading : process.readings) {
      add_event(last_id_, reading.time, pb::TrackEvent::COUNTER)
          .set_double_counter_value(static_cast<double>(reading.*field));
    }
  }

  void add_states(std::uint64_t track, const ProcessTrace::Thread& thread) {
    static const std::map<State, const char*> names{
        {State::kRunning, "running"}, {State::kRunnable, "runnable"}, {State::kWaiting, "waiting"}};
    for (auto change = thread.changes.begin(); change != thread.changes.end(); ++change) {
      const auto end = change + 1 != thread.changes.end() ? change[1].time : trace_.end;
      if (change->state == State::kEnded || end <= change->time) continue;
      add_event(track, change->time, pb::TrackEvent::SLICE_BEGIN).set_name(names.at(change->state));
      add_event(track, end, pb::TrackEvent::SLICE_END);
    }
  }

  // A wait spans several states, and slices must nest, so waits get a track of their own.
  void add_lock_waits(const ProcessTrace::Thread& thread, std::uint64_t thread_track,
                      const std::map<pid_t, std::uint64_t>& tracks) {
    if (thread.lock_waits.empty()) return;
    add_track(thread_track).set_name("lock waits");
    const std::uint64_t track = last_id_;
    for (const LockWait& wait : thread.lock_waits) {
      pb::TrackEvent& begin = add_event(track, wait.start, pb::TrackEvent::SLICE_BEGIN);
      begin.set_name("lock wait");
      pb::DebugAnnotation& lock = *begin.add_debug_annotations();
      lock.set_name("lock");
      lock.set_pointer_value(wait.lock);
      const std::uint64_t flow = wait.releaser != 0 ? ++last_id_ : 0;
      if (flow != 0) {
        pb::DebugAnnotation& releaser = *begin.add_debug_annotations();
        releaser.set_name("released_by");
        releaser.set_int_value(wait.releaser);
        pb::TrackEvent& unlock =
            add_event(tracks.at(wait.releaser), wait.released, pb::TrackEvent::INSTANT);
        unlock.set_name("unlock");
        unlock.add_flow_ids(flow);
      }
      pb::TrackEvent& end = add_event(track, wait.end, pb::TrackEvent::SLICE_END);
      if (flow != 0) end.add_terminating_flow_ids(flow);
    }
  }

  void add_sample(pid_t pid, pid_t tid, const ProcessTrace::Sample& sample) {
    pb::TracePacket& next = packet_at(sample.time);
    const auto [known, is_new] = stacks_.try_emplace(sample.stack, stacks_.size() + 1);
    if (is_new) intern_stack(*sample.stack, known->second, *next.mutable_interned_data());
    pb::PerfSample& out = *next.mutable_perf_sample();
    out.set_pid(pid);
    out.set_tid(tid);
    out.set_callstack_iid(known->second);
    const auto& frames = sample.stack->frames;
    const bool in_kernel = !frames.empty() && frames.front().module->kind == Module::Kind::kKernel;
    out.set_cpu_mode(in_kernel ? pb::PerfSample::KERNEL : pb::PerfSample::USER);
  }

  void intern_stack(const Stack& stack, std::uint64_t id, pb::InternedData& data) {
    pb::Callstack& out = *data.add_callstacks();
    out.set_iid(id);
    frames_.append(readable_frames(stack, symbolizer_), out, data);
  }

  const RawTrace& trace_;
  Symbolizer& symbolizer_;
  pb::Trace pending_;
  std::string bytes_;
  std::uint64_t last_id_ = 0;
  std::map<const Stack*, std::uint64_t> stacks_;
  FrameTable frames_;
};

// Removes the first packet, as a trace of its own.
std::optional<pb::Trace> take_packet(std::string_view& bytes) {
  constexpr std::uint32_t kLargest = 4 << 20;
  google::protobuf::io::CodedInputStream header{reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(std::min(bytes.size(), 16UL))};
  std::uint32_t size = 0;
  if (header.ReadTag() == 0 || !header.ReadVarint32(&size) || size > kLargest) return std::nullopt;
  const std::string_view whole = bytes.substr(0, header.CurrentPosition() + size);
  bytes.remove_prefix(whole.size());
  pb::Trace trace;
  if (!trace.ParseFromArray(whole.data(), static_cast<int>(whole.size()))) return std::nullopt;
  return trace.packet_size() == 1 ? std::optional{std::move(trace)} : std::nullopt;
}

}  // namespace

std::string encode_trace(const RawTrace& trace, Symbolizer& symbolizer) {
  return TraceEncoder{trace, symbolizer}.encode();
}

std::optional<std::string> rename_trace_frames(std::string_view trace, const FrameRenamer& rename) {
  constexpr std::size_t kMostNames = 1'000'000;
  std::string bytes;
  std::map<std::uint64_t, std::vector<SourceFrame>> renamed;  // a frame has the id of its name
  FrameTable table;
  while (!trace.empty()) {
    std::optional<pb::Trace> one = take_packet(trace);
    if (!one || renamed.size() > kMostNames) return std::nullopt;
    if (one->packet(0).has_interned_data()) {
      pb::InternedData& data = *one->mutable_packet(0)->mutable_interned_data();
      for (const pb::InternedString& name : data.function_names()) {
        renamed[name.iid()] = rename(name.str());
      }
      data.clear_function_names();
      data.clear_frames();
      for (pb::Callstack& stack : *data.mutable_callstacks()) {
        for (const std::uint64_t id : std::exchange(*stack.mutable_frame_ids(), {})) {
          if (!renamed.contains(id)) return std::nullopt;
          table.append(renamed[id], stack, data);
        }
      }
    }
    one->AppendToString(&bytes);
  }
  return bytes;
}

}  // namespace profpack
