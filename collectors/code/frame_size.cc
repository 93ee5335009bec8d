#include "collectors/code/frame_size.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "collectors/code/instruction.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

constexpr std::int64_t kWord = 8;
constexpr std::int64_t kFramePointerDepth = 2 * kWord;  // the return address and the saved rbp
constexpr std::int64_t kLargestAlignment = 4096;

// Distances below the caller's stack pointer; empty where only known at run time.
struct State {
  std::optional<std::int64_t> sp;
  std::optional<std::int64_t> r11;  // the limit of a stack-probing loop, in a large frame
  bool at_probe_loop_end = false;
  std::int64_t slack = 0;  // by how much an alignment may have deepened both

  bool operator==(const State&) const = default;

  [[nodiscard]] State merged(const State& other) const {
    if (slack != other.slack) return {};
    return {sp == other.sp ? sp : std::nullopt, r11 == other.r11 ? r11 : std::nullopt,
            at_probe_loop_end && other.at_probe_loop_end, slack};
  }

  [[nodiscard]] std::optional<std::int64_t> depth_of(ZydisRegister name) const {
    if (name == ZYDIS_REGISTER_RSP) return sp;
    if (name == ZYDIS_REGISTER_R11) return r11;
    if (name == ZYDIS_REGISTER_RBP) return kFramePointerDepth;
    return std::nullopt;
  }
};

std::optional<std::int64_t> deeper(std::optional<std::int64_t> depth, std::int64_t bytes) {
  return depth ? std::optional{*depth + bytes} : std::nullopt;
}

bool is_register(const ZydisDecodedOperand& operand, ZydisRegister name) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value == name;
}

bool writes(const Decoded& decoded, ZydisRegister name) {
  return std::any_of(decoded.operands.begin(),
                     decoded.operands.begin() + decoded.instruction.operand_count,
                     [&](const ZydisDecodedOperand& operand) {
                       return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
                              (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 &&
                              ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64,
                                                               operand.reg.value) == name;
                     });
}

// The depth that one of the two tracked registers has after the instruction.
std::optional<std::int64_t> depth_after(const Decoded& decoded, const State& state,
                                        ZydisRegister name) {
  const auto before = state.depth_of(name);
  const ZydisMnemonic mnemonic = decoded.instruction.mnemonic;
  if (mnemonic == ZYDIS_MNEMONIC_CALL) return name == ZYDIS_REGISTER_RSP ? before : std::nullopt;
  if (!writes(decoded, name)) return before;
  if (mnemonic == ZYDIS_MNEMONIC_LEAVE) return kWord;
  if (mnemonic == ZYDIS_MNEMONIC_PUSH) return deeper(before, kWord);
  if (!is_register(decoded.operands[0], name)) {
    return mnemonic == ZYDIS_MNEMONIC_POP ? deeper(before, -kWord) : std::nullopt;
  }
  const ZydisDecodedOperand& source = decoded.operands[1];
  if (source.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
    if (mnemonic == ZYDIS_MNEMONIC_SUB) return deeper(before, source.imm.value.s);
    if (mnemonic == ZYDIS_MNEMONIC_ADD) return deeper(before, -source.imm.value.s);
  }
  if (mnemonic == ZYDIS_MNEMONIC_MOV && source.type == ZYDIS_OPERAND_TYPE_REGISTER) {
    return state.depth_of(source.reg.value);
  }
  if (mnemonic == ZYDIS_MNEMONIC_LEA && source.mem.index == ZYDIS_REGISTER_NONE) {
    return deeper(state.depth_of(source.mem.base), -source.mem.disp.value);
  }
  return std::nullopt;
}

State state_after(const Decoded& decoded, const State& state) {
  if (decoded.instruction.mnemonic == ZYDIS_MNEMONIC_CMP && state.r11 &&
      is_register(decoded.operands[0], ZYDIS_REGISTER_RSP) &&
      is_register(decoded.operands[1], ZYDIS_REGISTER_R11)) {
    return {state.r11, state.r11, true, state.slack};
  }
  const ZydisMnemonic mnemonic = decoded.instruction.mnemonic;
  const ZydisDecodedOperand& source = decoded.operands[1];
  const bool sets_sp = is_register(decoded.operands[0], ZYDIS_REGISTER_RSP);
  if (mnemonic == ZYDIS_MNEMONIC_AND && sets_sp && source.type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
      source.imm.value.s < 0 && source.imm.value.s >= -kLargestAlignment && state.slack == 0) {
    return {.sp = state.sp, .slack = -source.imm.value.s - kWord};
  }
  // gcc may align the stack first, and make the frame with a copy of the return address.
  if (mnemonic == ZYDIS_MNEMONIC_MOV && is_register(decoded.operands[0], ZYDIS_REGISTER_RBP) &&
      is_register(source, ZYDIS_REGISTER_RSP) && state.slack != 0 &&
      state.sp == kFramePointerDepth + kWord) {
    return {.sp = kFramePointerDepth};
  }
  const bool is_from_fp =
      mnemonic == ZYDIS_MNEMONIC_LEAVE ||
      (sets_sp && (is_register(source, ZYDIS_REGISTER_RBP) ||
                   (mnemonic == ZYDIS_MNEMONIC_LEA && source.mem.base == ZYDIS_REGISTER_RBP)));
  return {depth_after(decoded, state, ZYDIS_REGISTER_RSP),
          depth_after(decoded, state, ZYDIS_REGISTER_R11), false, is_from_fp ? 0 : state.slack};
}

// Follows the stack pointer along every path through a function, until nothing changes.
class FlowAnalysis {
 public:
  explicit FlowAnalysis(std::span<const std::byte> code) : code_(code) {}

  State state_at(std::size_t offset) {
    if (!split_into_instructions() || offset >= code_.size()) return {};
    reach(0, State{kWord});
    while (!pending_.empty()) {
      const std::size_t index = pending_.back();
      pending_.pop_back();
      visit(index);
    }
    return instructions_[index_holding(offset)].state.value_or(State{});
  }

 private:
  struct Instruction {
    std::size_t offset;
    bool falls_through;
    bool jumps_by_table;
    std::optional<std::size_t> branch;  // an offset in this function
    bool has_predecessor = false;
    std::optional<State> state;
  };

  bool split_into_instructions() {
    Decoded decoded{};
    for (std::size_t offset = 0; offset < code_.size(); offset += decoded.instruction.length) {
      if (!decode(code_.subspan(offset), decoded)) return false;
      const auto category = decoded.instruction.meta.category;
      const bool jumps = category == ZYDIS_CATEGORY_UNCOND_BR;
      const bool direct = decoded.operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
      Instruction instruction{offset, !jumps && category != ZYDIS_CATEGORY_RET, jumps && !direct};
      if (direct && (jumps || category == ZYDIS_CATEGORY_COND_BR)) {
        const std::size_t goal =
            offset + decoded.instruction.length + decoded.operands[0].imm.value.s;
        if (goal < code_.size()) instruction.branch = goal;
      }
      instruction.has_predecessor = instructions_.empty() || instructions_.back().falls_through;
      instructions_.push_back(instruction);
    }
    for (const Instruction& instruction : instructions_) {
      if (instruction.branch) {
        instructions_[index_holding(*instruction.branch)].has_predecessor = true;
      }
    }
    return !instructions_.empty();
  }

  void visit(std::size_t index) {
    const Instruction& instruction = instructions_[index];
    const State before = instruction.state.value_or(State{});
    Decoded decoded{};
    decode(code_.subspan(instruction.offset), decoded);
    const State after = state_after(decoded, before);
    if (instruction.falls_through) reach(index + 1, after);
    if (instruction.branch && !before.at_probe_loop_end) {
      reach(index_holding(*instruction.branch), after);
    }
    // A jump table may reach any code with no other predecessor. Without a frame it is a tail call.
    if (instruction.jumps_by_table && after.sp != kWord && table_state_ != after) {
      table_state_ = after;
      for (std::size_t other = 0; other < instructions_.size(); ++other) {
        if (!instructions_[other].has_predecessor) reach(other, after);
      }
    }
  }

  void reach(std::size_t index, const State& state) {
    if (index >= instructions_.size()) return;
    auto& known = instructions_[index].state;
    const State merged = known ? known->merged(state) : state;
    if (known == merged) return;
    known = merged;
    pending_.push_back(index);
  }

  [[nodiscard]] std::size_t index_holding(std::size_t offset) const {
    return std::ranges::upper_bound(instructions_, offset, {}, &Instruction::offset) -
           instructions_.begin() - 1;
  }

  std::span<const std::byte> code_;
  std::vector<Instruction> instructions_;
  std::vector<std::size_t> pending_;
  std::optional<State> table_state_;
};

// aarch64's calls: BL, and BLR with or without authentication.
bool ends_with_branch_and_link(std::span<const std::byte> code) {
  std::uint32_t word = 0;
  if (code.size() < sizeof word) return false;
  std::memcpy(&word, code.last(sizeof word).data(), sizeof word);
  return (word & 0xfc000000) == 0x94000000 || (word & 0xfefff000) == 0xd63f0000;
}

}  // namespace

std::vector<std::int64_t> frame_sizes_at(std::span<const std::byte> function, std::size_t offset) {
  const State state = unwind::kIsAarch64 ? State{} : FlowAnalysis{function}.state_at(offset);
  std::vector<std::int64_t> sizes;
  for (std::int64_t more = 0; state.sp && more <= state.slack; more += kWord)
    sizes.push_back(*state.sp + more);
  return sizes;
}

bool ends_with_call(std::span<const std::byte> code) {
  if (unwind::kIsAarch64) return ends_with_branch_and_link(code);
  Decoded decoded{};
  for (std::size_t length = 2; length <= code.size(); ++length) {
    if (decode(code.last(length), decoded) && decoded.instruction.length == length &&
        decoded.instruction.mnemonic == ZYDIS_MNEMONIC_CALL) {
      return true;
    }
  }
  return false;
}

}  // namespace profpack
