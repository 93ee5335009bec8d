#include "collectors/code/frame_size.h"
#include "collectors/elf/go_table.h"

namespace profpack {

std::optional<unwind::Row> find_go_row(const GoTable& table, std::uint64_t pc) {
  using unwind::Rule;
  if (unwind::kIsAarch64) return std::nullopt;  // its frames are laid out differently
  const auto function = table.function_at(pc);
  if (!function) return std::nullopt;
  unwind::Row row;
  row.rules[unwind::kFp].kind = Rule::Kind::kUndefined;
  if (function->is_outermost) {
    row.rules[unwind::kPc].kind = Rule::Kind::kUndefined;
    return row;
  }
  const auto depth = table.value_at(*function, function->depths, pc);
  if (!depth || function->switches_stack) return std::nullopt;
  row.cfa.operand = *depth + 8;
  row.rules[unwind::kPc] = {Rule::Kind::kAtCfaOffset, -8};
  return row;
}

}  // namespace profpack
