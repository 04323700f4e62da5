#include "build.h"
#include "crc.h"
#include "hilt.h"
#include "link.h"
#include "npu.h"
#include "session.h"

enum { BANNER_SIZE = 96 };

static _Noreturn void serve(void)
{
    for (;;) {
        uint8_t byte;
        if (hilt_link_take(&byte))
            hilt_session_receive(byte);
        else
            hilt_npu_step();
    }
}

void hilt_serve(void)
{
    static char banner[BANNER_SIZE];
    /* The host also looks for this in the ELF file, so `volatile` keeps it in one piece. */
    const char *volatile greeting = "\r\nhilt firmware " HILT_BUILD " for ";
    const char *parts[] = {greeting, hilt_board.name ? hilt_board.name : "a board", "\r\n"};
    for (uint32_t part = 0, size = 0; part < 3; part++)
        for (const char *letter = parts[part]; *letter && size < BANNER_SIZE - 1; letter++)
            banner[size++] = *letter;
    hilt_crc_init();
    hilt_link_open(banner);
    serve();
}

void hilt_resume_after(const HiltCpuFault *fault)
{
    hilt_npu_forget();
    hilt_session_report_fault(fault);
    serve();
}
