#include "collectors/stacks/tail_calls.h"

#include <algorithm>

#include "collectors/code/call_graph.h"
#include "collectors/code/image.h"

namespace profpack {
namespace {

constexpr std::size_t kLongestChain = 8;

std::uint64_t linked(const Frame& frame) { return frame.address - frame.module->bias; }

std::shared_ptr<const CallGraph::Function> function_at(const Frame& entry) {
  return entry.module->image->calls().function_at(linked(entry));
}

// The probe's stacks and the kernel's mappings may each have a Module for the same code.
bool holds(const Module& module, const CallGraph::Function& function, const Frame* frame) {
  return frame != nullptr && frame->module->image == module.image &&
         function.contains(frame->address - module.bias);
}

// The usual case, which must be quick: the function that was called has the next frame.
bool is_plain_call(const CallGraph::Call& call, const Frame& callee, const Frame& caller) {
  if (call.destination.kind == BranchTarget::Kind::kLocal) {
    return call.function.contains(callee.address - caller.module->bias);
  }
  if (!callee.module->image) return false;
  const CallGraph& calls = callee.module->image->calls();
  const auto address = calls.linkage().export_named(call.destination.value);
  const auto fde = address ? callee.module->image->find_fde(*address) : std::nullopt;
  return fde && fde->function.contains(linked(callee));
}

// In a stub or in the loader's resolver, the function that was called is yet to be entered.
bool is_in_function(const Frame& frame) {
  return !frame.module->image || frame.module->image->calls().entry_of(linked(frame));
}

}  // namespace

void TailCalls::restore(std::vector<Frame>& frames) {
  for (std::size_t index = 1; index < frames.size(); ++index) {
    const std::vector<Frame> missing = missing_between(&frames[index - 1], frames[index]);
    frames.insert(frames.begin() + static_cast<std::ptrdiff_t>(index), missing.begin(),
                  missing.end());
    index += missing.size();
  }
}

std::vector<Frame> TailCalls::missing_between(const Frame* callee, const Frame& caller) {
  if (!caller.module->image || caller.is_in_probe()) return {};
  const CallGraph::Call call = caller.module->image->calls().call_before(linked(caller) + 1);
  if (call.destination.kind == BranchTarget::Kind::kUnknown) return {};
  if (callee != nullptr && (is_plain_call(call, *callee, caller) || !is_in_function(*callee))) {
    return {};
  }

  std::vector<Frame> missing;
  std::optional<Frame> entry = resolve(*caller.module, call.destination);
  while (entry && missing.size() < kLongestChain) {
    const Module& module = *entry->module;
    const auto function = function_at(*entry);
    if (!function || holds(module, *function, callee)) break;

    // It cannot have left for a function that neither has the next frame nor jumps on.
    std::vector<CallGraph::TailCall> ways = function->tail_calls;
    std::erase_if(ways, [&](const CallGraph::TailCall& way) {
      const auto next = resolve(module, way.destination);
      const auto other = next ? function_at(*next) : nullptr;
      return other && other->tail_calls.empty() && !holds(*next->module, *other, callee);
    });
    if (ways.empty()) break;

    const Frame frame{&module,
                      module.bias + (ways.size() == 1 ? ways[0].address : function->anywhere())};
    if (std::ranges::count(missing, frame) > 0) break;
    missing.insert(missing.begin(), frame);
    const BranchTarget next = ways[0].destination;
    if (std::ranges::count(ways, next, &CallGraph::TailCall::destination) < std::ssize(ways)) break;
    entry = resolve(module, next);
  }
  return missing;
}

std::optional<Frame> TailCalls::resolve(const Module& from, const BranchTarget& destination) {
  if (destination.kind == BranchTarget::Kind::kUnknown) return std::nullopt;
  if (destination.kind == BranchTarget::Kind::kLocal) {
    return Frame{&from, from.bias + destination.value};
  }
  if (modules_.empty()) modules_ = list_modules_();
  const auto [known, is_new] = exports_.try_emplace(destination.value);
  if (is_new) known->second = only_export_named(destination.value);
  return known->second;
}

// Where two modules export a name, only the loader knows which of them it chose.
std::optional<Frame> TailCalls::only_export_named(std::uint64_t name) const {
  std::optional<Frame> found;
  for (const Module* module : modules_) {
    if (module->path.starts_with('[')) continue;  // no name is bound to the vdso or a JIT's code
    if (!module->image || !module->image->calls().linkage().has_symbols()) return std::nullopt;
    const auto address = module->image->calls().linkage().export_named(name);
    if (!address) continue;
    const Frame entry{module, module->bias + *address};
    if (*address == 0 || entry.is_in_probe() || (found && found->address != entry.address)) {
      return std::nullopt;
    }
    if (!found || (entry.address >= module->start && entry.address < module->end)) found = entry;
  }
  return found;
}

}  // namespace profpack
