/* The loader mapping's first pages, as load_request.h describes them. */
ENTRY(entry)
SECTIONS {
  . = 0;
  .text : { *(.entry) *(.text .text.*) *(.rodata .rodata.*) }
  .data : { *(.data .data.* .bss .bss.* .got .got.plt) }
  /DISCARD/ : { *(*) }
}
request = ADDR(.text) + 4096;
probe_file = ADDR(.text) + 8192;
ASSERT(SIZEOF(.text) <= 4096, "the loader has outgrown its page")
ASSERT(SIZEOF(.data) == 0, "the loader may have no data of its own")
