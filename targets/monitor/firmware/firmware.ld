/* A MEMORY block with CODE and DATA comes before this. */

PHDRS
{
    code PT_LOAD;
}

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > CODE :code
    .data : { *(.data*) } > DATA :NONE
    .bss (NOLOAD) : ALIGN(8)
    {
        bss_start = .;
        *(.bss*) *(COMMON)
        . = ALIGN(8);
        bss_end = .;
        . += 4K;
        stack_top = .;
    } > DATA :NONE
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}

ASSERT(SIZEOF(.data) == 0, "Start-up copies no data: a variable must start as zero")
