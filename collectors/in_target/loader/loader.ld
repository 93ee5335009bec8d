/* The workshop's first pages, as errand.h describes them. */
ENTRY(entry)
SECTIONS {
  . = 0;
  .text : { *(.entry) *(.text .text.*) *(.rodata .rodata.*) }
  .data : { *(.data .data.* .bss .bss.* .got .got.plt) }
  /DISCARD/ : { *(*) }
}
errand = ADDR(.text) + 4096;
probe_file = ADDR(.text) + 8192;
ASSERT(SIZEOF(.text) <= 4096, "the loader has outgrown its page")
ASSERT(SIZEOF(.data) == 0, "the loader may have no data of its own")
