#include "collectors/code/call_graph.h"

#include <Zydis/Zydis.h>

#include <algorithm>

#include "collectors/code/image.h"

namespace profpack {
namespace {

using unwind::AddressRange;

constexpr std::size_t kMaxRemembered = 200'000;
constexpr std::uint64_t kMaxFunctionBytes = 1 << 18;
constexpr std::size_t kMaxParts = 16;
constexpr std::uint64_t kStubBytes = 16;
constexpr std::uint64_t kDirectCallBytes = 5;
constexpr std::uint64_t kSlotCallBytes = 6;

// The lock is not held while the file is read.
template <typename Cache>
auto remembered(std::mutex& mutex, Cache& cache, std::uint64_t key, const auto& read) {
  {
    const std::scoped_lock lock{mutex};
    if (const auto known = cache.find(key); known != cache.end()) return known->second;
  }
  auto value = read();
  const std::scoped_lock lock{mutex};
  if (cache.size() >= kMaxRemembered) cache.clear();
  return cache[key] = std::move(value);
}

}  // namespace

// One instruction, as far as it calls or jumps.
struct CallGraph::Branch {
  std::uint64_t end = 0;
  ZydisInstructionCategory category = ZYDIS_CATEGORY_INVALID;
  std::optional<std::uint64_t> target;
  std::optional<std::uint64_t> slot;  // that holds the target

  static std::optional<Branch> decode(std::span<const std::byte> code, std::uint64_t address) {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecodedInstruction instruction;
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(), code.size(),
                                                    &instruction))) {
      return std::nullopt;
    }
    Branch branch{address + instruction.length, instruction.meta.category};
    if (instruction.raw.imm[0].is_relative != 0) {
      branch.target = branch.end + instruction.raw.imm[0].value.u;
    } else if ((instruction.attributes & ZYDIS_ATTRIB_IS_RELATIVE) != 0) {
      branch.slot = branch.end + instruction.raw.disp.value;
    }
    return branch;
  }

  // The first jump in `code`, which starts at `start`, from the instruction at `address` on. One
  // that does not jump if there is none; empty if the code cannot be decoded.
  static std::optional<Branch> next_jump(std::span<const std::byte> code, std::uint64_t start,
                                         std::uint64_t address) {
    std::optional<Branch> branch = Branch{address};
    while (branch && !branch->jumps() && branch->end - start < code.size()) {
      branch = decode(code.subspan(branch->end - start), branch->end);
    }
    return branch;
  }

  [[nodiscard]] bool is_conditional() const { return category == ZYDIS_CATEGORY_COND_BR; }
  [[nodiscard]] bool jumps() const {
    return is_conditional() || category == ZYDIS_CATEGORY_UNCOND_BR;
  }
};

bool CallGraph::Function::contains(std::uint64_t address) const {
  return std::ranges::any_of(parts, [&](AddressRange part) { return part.contains(address); });
}

const Linkage& CallGraph::linkage() const {
  std::call_once(linkage_read_, [&] { linkage_ = std::make_unique<const Linkage>(image_); });
  return *linkage_;
}

CallGraph::Call CallGraph::call_before(std::uint64_t address) const {
  if (unwind::kIsAarch64) return {};
  return remembered(mutex_, calls_, address, [&] { return read_call(address); });
}

std::shared_ptr<const CallGraph::Function> CallGraph::function_at(std::uint64_t entry) const {
  if (unwind::kIsAarch64) return nullptr;
  return remembered(mutex_, functions_, entry, [&] { return read_function(entry); });
}

std::optional<std::uint64_t> CallGraph::entry_of(std::uint64_t address) const {
  const auto fde = image_.find_fde(address);
  if (!fde || !has_no_frame_at(fde->function.start) || linkage().is_stub(address)) {
    return std::nullopt;
  }
  return fde->function.start;
}

bool CallGraph::is_tail_call_frame(std::uint64_t address) const {
  const auto entry = entry_of(address);
  const auto function = entry ? function_at(*entry) : nullptr;
  return function && std::ranges::any_of(function->tail_calls, [&](const TailCall& call) {
           return address == call.address || address == function->anywhere();
         });
}

// Whether the return address is on top of the stack, as at a function's entry and at a tail call.
bool CallGraph::has_no_frame_at(std::uint64_t address) const {
  const auto row = image_.find_row(address);
  return row && !row->cfa.is_expression && row->cfa.base == unwind::kSp &&
         row->cfa.operand == sizeof address;
}

BranchTarget CallGraph::destination_of(const Branch& branch) const {
  if (branch.slot) return linkage().slot(*branch.slot);
  if (!branch.target) return {};
  const std::uint64_t target = *branch.target;
  if (!linkage().is_stub(target)) return {BranchTarget::Kind::kLocal, target};
  const auto jump = Branch::next_jump(image_.read({target, target + kStubBytes}), target, target);
  return jump && jump->jumps() && jump->slot ? linkage().slot(*jump->slot) : BranchTarget{};
}

// Read backwards, other instructions can look like a call, but hardly like one to a function.
CallGraph::Call CallGraph::read_call(std::uint64_t address) const {
  for (const std::uint64_t length : {kDirectCallBytes, kSlotCallBytes}) {
    const auto call = Branch::decode(image_.read({address - length, address}), address - length);
    if (!call || call->category != ZYDIS_CATEGORY_CALL || call->end != address) continue;
    const BranchTarget destination = destination_of(*call);
    if (destination.kind == BranchTarget::Kind::kImport) return {destination};
    if (destination.kind == BranchTarget::Kind::kUnknown) continue;
    const auto fde = image_.find_fde(destination.value);
    if (fde && fde->function.start == destination.value) return {destination, fde->function};
  }
  return {};
}

std::shared_ptr<const CallGraph::Function> CallGraph::read_function(std::uint64_t entry) const {
  const auto fde = image_.find_fde(entry);
  if (!fde || entry_of(entry) != entry) return nullptr;
  Function function{.parts = {fde->function}};
  for (std::size_t index = 0; index < function.parts.size(); ++index) {
    if (index == kMaxParts || !read_jumps(function.parts[index], function)) return nullptr;
  }
  return std::make_shared<const Function>(std::move(function));
}

// Adds the part's tail calls, and the other parts that it jumps to.
bool CallGraph::read_jumps(AddressRange part, Function& function) const {
  if (part.size() > kMaxFunctionBytes) return false;
  const std::vector<std::byte> code = image_.read(part);
  auto jump = Branch::next_jump(code, part.start, part.start);
  for (; jump && jump->jumps(); jump = Branch::next_jump(code, part.start, jump->end)) {
    if (jump->target && function.contains(*jump->target)) continue;
    const BranchTarget destination = destination_of(*jump);
    const bool is_local = destination.kind == BranchTarget::Kind::kLocal;
    // The cold part of a function that has no frame looks like another function. It is reached by
    // a conditional jump, and few tail calls are.
    const bool may_be_part = is_local && jump->target &&
                             (jump->is_conditional() || entry_of(*jump->target) != jump->target);
    if (!may_be_part && has_no_frame_at(jump->end - 1)) {
      function.tail_calls.push_back({jump->end - 1, destination});
    } else if (is_local) {
      const auto fde = image_.find_fde(destination.value);
      if (!fde || function.parts.size() == kMaxParts) return false;
      function.parts.push_back(fde->function);
    }
  }
  return jump && code.size() == part.size();
}

}  // namespace profpack
