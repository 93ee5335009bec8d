// /debug/pprof/symbol: how pprof names the addresses in a text profile.
#include <fmt/format.h>

#include "agent/encoding/profile_encoder.h"
#include "agent/server/routes.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::uint64_t parse_address(std::string_view word) {
  if (word.starts_with("0x") || word.starts_with("0X")) {
    return parse_number<std::uint64_t>(word.substr(2), 16).value_or(0);
  }
  return parse_number<std::uint64_t>(word, word.starts_with('0') ? 8 : 10).value_or(0);
}

// An address does not say which process it is of, so it has a name only if all that map it agree.
std::string name_of(std::uint64_t address, const std::vector<AddressSpace>& spaces,
                    Symbolizer& symbolizer) {
  std::optional<std::string> agreed;
  for (const AddressSpace& space : spaces) {
    const Module* module = space.find(address);
    if (module == nullptr) continue;
    const auto& frames = symbolizer.name({module, address});
    const std::string name = frames.empty() ? "" : frames.back().name;
    if (agreed && *agreed != name) return {};
    agreed = name;
  }
  return agreed.value_or(std::string{made_up_frame_at(address)});
}

}  // namespace

HttpResponse pprof_symbol(const Call& call) {
  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, call.target);
  slot.await_turn();
  session->tree().refresh();
  std::vector<AddressSpace> spaces;
  for (const auto& live : session->tree().live_members()) {
    AddressSpace space = live.member->address_space();
    if (live.member->is_still_admitted()) spaces.push_back(std::move(space));
  }

  Symbolizer symbolizer{call.agent.symbols};
  std::string reply = "num_symbols: 1\n";
  std::string_view words =
      call.request.method == "POST" ? call.request.body : call.request.raw_query;
  while (!words.empty()) {
    const std::uint64_t address = parse_address(take_word(words, "+"));
    const std::string name = name_of(address, spaces, symbolizer);
    if (!name.empty()) reply += fmt::format("{:#x} {}\n", address, printable(name));
  }
  return HttpResponse::text(std::move(reply));
}

}  // namespace profpack
