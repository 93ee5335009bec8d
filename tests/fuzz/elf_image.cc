// A mapped file, as the agent reads it to unwind: headers, notes, tables, Go's table, and code.
#include "collectors/code/call_graph.h"
#include "collectors/code/frame_size.h"
#include "collectors/code/image.h"
#include "collectors/elf/go_table.h"
#include "fuzz_target.h"

namespace profpack::fuzz {
namespace {

// Wherever the input has the mark of Go's table.
void read_go_names(std::string_view input) {
  const std::size_t mark = input.find("\xff\xff\xff\0\0", 1, 5);
  if (mark == std::string_view::npos) return;
  const GoTable table{unwind::MemoryView::of(as_bytes(input.substr(mark - 1))), 0};
  for (const std::uint64_t pc : {0, 1, 12, 40, 100}) {
    const auto function = table.function_at(pc);
    if (!function) continue;
    MUST_HOLD(table.name(function->name).size() <= input.size());
    MUST_HOLD(table.file_at(*function, pc).size() <= input.size());
    std::ignore = table.value_at(*function, function->lines, pc);
  }
}

}  // namespace

FUZZ_TARGET(elf_image, input) {
  read_go_names(input);
  static const auto root = FileRoot::of(nullptr);
  const auto image = Image::load(file_with(input), root);
  if (!image) return;
  MUST_HOLD(image->build_id().size() <= 128);
  const std::uint64_t bias = image->bias_of({.start = 0x400000, .end = 0x401000}).value_or(0);
  MUST_HOLD(image->read({bias, ~std::uint64_t{0}}).size() <= input.size());
  MUST_HOLD(image->unwind_tables().end - image->unwind_tables().start <= input.size());

  for (const std::uint64_t past_entry : {0, 1, 12, 40, 100}) {
    const std::uint64_t pc = image->entry_point() + past_entry;
    if (const auto row = image->find_row(pc)) MUST_HOLD(row->cfa.base < unwind::kRegisterCount);
    ends_with_call(image->read({pc - 8, pc}));
    std::ignore = image->calls().call_before(pc);
    std::ignore = image->calls().linkage().export_named(pc);
    if (image->calls().is_tail_call_frame(pc)) MUST_HOLD(image->find_fde(pc).has_value());
    if (const auto fde = image->find_fde(pc)) {
      MUST_HOLD(fde->function.contains(pc));
      frame_sizes_at(image->read(fde->function), pc - fde->function.start);
    }
  }
}

}  // namespace profpack::fuzz
