#include "main.h"

#include "crc.h"
#include "npu.h"
#include "uart.h"

static _Noreturn void serve(void)
{
    for (;;) {
        uint8_t byte;
        if (uart_take(&byte))
            session_receive(byte);
        else
            npu_step();
    }
}

void boot(void)
{
    /* For a person at a terminal. Its final zero also tells a waiting host to ask again. */
    static const char banner[] = "\r\nhilt firmware " BUILD_ID " for " SYSTEM_NAME "\r\n";

    crc_init();
    uart_init();
    for (uint32_t i = 0; i < sizeof banner; i++)
        uart_put((uint8_t)banner[i]);
    serve();
}

void resume_after(const CpuFault *fault)
{
    npu_forget();
    session_report_fault(fault);
    serve();
}
