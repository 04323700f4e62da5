#include "main.h"

#include "crc.h"
#include "link.h"
#include "npu.h"

static _Noreturn void serve(void)
{
    for (;;) {
        uint8_t byte;
        if (link_take(&byte))
            session_receive(byte);
        else
            npu_step();
    }
}

void boot(void)
{
    crc_init();
    link_open("\r\nhilt firmware " BUILD_ID " for " SYSTEM_NAME "\r\n");
    serve();
}

void resume_after(const CpuFault *fault)
{
    npu_forget();
    session_report_fault(fault);
    serve();
}
