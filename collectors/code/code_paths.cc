#include "collectors/code/code_paths.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace profpack {
namespace {

using enum StackEffect::Kind;
using Value = std::optional<std::uint64_t>;

constexpr unsigned kRsp = 7;
constexpr unsigned kRbp = 6;
constexpr unsigned kResults = 0b11;  // rax and rdx
constexpr std::size_t kMostInstructions = 20'000;
constexpr std::size_t kMostStores = 128;

Value plus(Value value, std::int64_t more) { return value ? Value{*value + more} : std::nullopt; }

// As musl's __stack_chk_fail does. What follows a call of it is another function.
bool stops_at_once(const CodePaths::Code& code, std::uint64_t function) {
  constexpr int kMostLeadingInstructions = 3;
  StackEffect effect = code(function);
  for (int count = 0; count < kMostLeadingInstructions && effect.kind == kOther; ++count) {
    effect = code(function += effect.length);
  }
  return effect.kind == kStop && effect.length > 0;
}

}  // namespace

// The registers and the stack on one path. Values that depend on the program's data are unknown.
struct CodePaths::Machine {
  std::uint64_t pc = 0;
  std::array<Value, 16> registers;
  std::vector<std::pair<std::uint64_t, Value>> stores;
  Value sp_at_call;              // the last one
  bool has_restored_sp = false;  // from elsewhere, so that the way there no longer matters

  [[nodiscard]] Value get(std::uint8_t number) const {
    return number < registers.size() ? registers.at(number) : std::nullopt;
  }

  void set(std::uint8_t number, Value value) {
    if (number < registers.size()) registers.at(number) = value;
  }

  [[nodiscard]] Value load(Value address, const unwind::MemoryView& stack) const {
    if (!address) return std::nullopt;
    const auto stored = std::ranges::find(stores, *address, &decltype(stores)::value_type::first);
    return stored != stores.end() ? stored->second : stack.read<std::uint64_t>(*address);
  }

  void store(Value address, Value value) {
    if (!address) return;
    std::erase_if(stores, [&](const auto& old) { return old.first == *address; });
    stores.emplace_back(*address, value);
  }

  void pop(std::uint8_t target, const unwind::MemoryView& stack) {
    const Value value = load(get(kRsp), stack);
    set(kRsp, plus(get(kRsp), 8));
    set(target, value);
  }

  void forget(unsigned mask) {
    for (std::uint8_t number = 0; mask != 0; ++number, mask >>= 1) {
      if ((mask & 1) != 0) set(number, std::nullopt);
    }
  }

  void execute(const StackEffect& effect, const unwind::MemoryView& stack) {
    pc += effect.length;
    const Value address = plus(get(effect.base), effect.value);
    has_restored_sp |= effect.kind == kLeave || (effect.target == kRsp && effect.kind == kLoad) ||
                       (effect.target == kRsp && effect.kind == kAdd && effect.base != kRsp);
    switch (effect.kind) {
      case kAdd: return set(effect.target, address);
      case kLoad: return set(effect.target, load(address, stack));
      case kStore: return store(address, get(effect.target));
      case kPop: return pop(effect.target, stack);
      case kAnd: {
        const Value old = get(effect.target);
        return set(effect.target, old ? Value{*old & effect.value} : std::nullopt);
      }
      case kPush:
        store(plus(get(kRsp), -8), get(effect.target));
        return set(kRsp, plus(get(kRsp), -8));
      case kLeave: set(kRsp, get(kRbp)); return pop(kRbp, stack);
      // Whatever else the code uses after a call, it knows to be kept.
      case kCall: sp_at_call = get(kRsp); return forget(kResults);
      case kJump: pc += effect.value; return;
      default: return forget(effect.clobbers);
    }
  }
};

struct CodePaths::Search {
  bool is_complete = true;   // no path was given up
  bool is_unsteady = false;  // two paths met with different stack pointers
};

// Visits each instruction once.
auto CodePaths::search(Machine start, bool crosses_calls,
                       const std::function<bool(const Machine&, const StackEffect&)>& goes_on) const
    -> Search {
  Search result;
  std::unordered_map<std::uint64_t, Value> visited;  // with the stack pointer there
  std::vector<Machine> pending{std::move(start)};
  while (!pending.empty()) {
    Machine machine = std::move(pending.back());
    pending.pop_back();
    for (;;) {
      const auto [earlier, is_new] = visited.try_emplace(machine.pc, machine.get(kRsp));
      if (!is_new) {
        result.is_unsteady |= earlier->second != machine.get(kRsp);
        break;
      }
      const StackEffect effect = code_(machine.pc);
      if (!goes_on(machine, effect) || effect.kind == kReturn || effect.kind == kStop) break;
      if (effect.kind == kCall && effect.is_direct &&
          stops_at_once(code_, machine.pc + effect.length + effect.value)) {
        break;
      }
      if ((effect.kind == kJump && !effect.is_direct) || (effect.kind == kCall && !crosses_calls) ||
          visited.size() > kMostInstructions || machine.stores.size() > kMostStores) {
        result.is_complete = false;
        break;
      }
      machine.execute(effect, stack_);
      if (effect.kind == kBranch) pending.emplace_back(machine).pc += effect.value;
    }
  }
  return result;
}

auto CodePaths::find_exit(const unwind::Registers& frame, bool is_after_call, Through through) const
    -> std::optional<Exit> {
  Machine start{frame.pc()};
  for (std::uint8_t number = 0; number < 16; ++number) start.set(number, frame.get(number));
  if (is_after_call) start.sp_at_call = frame.sp();
  std::optional<Exit> exit;
  bool is_disputed = false;
  bool needs_steady_sp = false;
  const auto note_exit = [&](const Machine& machine, const StackEffect& effect) {
    const bool leaves = effect.kind == kReturn || (effect.kind == kJump && !effect.is_direct &&
                                                   through == Through::kLastJump);
    const Value slot = leaves ? machine.get(kRsp) : std::nullopt;
    const Value address = machine.load(slot, stack_);
    if (!slot || !address) return true;
    // A call that never returns is followed by another function, whose exit is not this one's.
    // The ABI's alignment tells them apart.
    if (slot == machine.sp_at_call && *slot % 16 == 0) return true;
    needs_steady_sp |= !machine.has_restored_sp;
    is_disputed |=
        exit && (exit->caller.pc() != *address || (exit->slot != *slot && needs_steady_sp));
    if (exit) return true;
    exit = Exit{{*address, *slot + 8 + (effect.kind == kReturn ? effect.value : 0)}, *slot};
    for (std::uint8_t number = 0; number < 16; ++number) {
      const Value value = machine.get(number);
      if (value && number != kRsp) exit->caller.set(number, *value);
    }
    return true;
  };
  const Search done = search(std::move(start), through == Through::kCalls, note_exit);
  if (!exit || is_disputed || (done.is_unsteady && needs_steady_sp)) return std::nullopt;
  return exit->slot >= frame.sp() ? exit : std::nullopt;
}

std::optional<bool> CodePaths::leads_to(std::uint64_t entry, std::uint64_t slot,
                                        const unwind::Registers& frame) const {
  Machine start{entry};
  start.set(kRsp, slot);
  bool is_reached = false;
  bool may_leave = false;
  Value sp;
  const Search done = search(start, true, [&](const Machine& machine, const StackEffect& effect) {
    // A jump to an import may lead anywhere, and is longer than any real return.
    may_leave |= effect.kind == kReturn && effect.length > 3;
    if (machine.pc != frame.pc()) return true;
    is_reached = true;
    sp = machine.get(kRsp);
    return true;
  });
  if (sp == frame.sp()) return true;
  const bool is_refuted = is_reached ? sp && !done.is_unsteady : done.is_complete && !may_leave;
  return is_refuted ? std::optional{false} : std::nullopt;
}

}  // namespace profpack
