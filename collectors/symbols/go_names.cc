#include "collectors/symbols/go_names.h"

namespace profpack {

std::vector<SourceFrame> go_frames_at(const ElfFile& file, const GoModule& module,
                                      std::uint64_t address) {
  constexpr std::size_t kMostInlined = 64;
  const std::string_view bytes = file.loaded_from(module.table.start);
  const GoTable table{unwind::MemoryView::of(std::as_bytes(std::span{bytes})), module.text_start};
  const auto function = table.function_at(address);
  if (!function) return {};
  std::vector<SourceFrame> frames;
  for (std::uint64_t place = address;;) {
    const auto call = frames.size() < kMostInlined
                          ? table.inlined_at(*function, place, file, module.function_data)
                          : std::nullopt;
    const std::string name{table.name(call ? call->name : function->name)};
    frames.push_back({name, name, std::string{table.file_at(*function, place)},
                      table.value_at(*function, function->lines, place).value_or(0)});
    if (!call) break;
    place = call->call_site;
  }
  frames.back().offset = address - function->entry;
  return frames;
}

}  // namespace profpack
