/*
 * Acts as ExecuTorch's semihosted arm_executor_runner on a Corstone-300, for a program that is one delegate.
 * Its arguments, files and log lines follow that runner, and its start-up follows newlib's for semihosting.
 * Like Arm's core platform it uses the non-secure addresses, and waits for the NPU's interrupt.
 *
 * The build may define one of MISSING_KERNEL, WRONG, HANG, SILENT, CPU_FAULT, NPU_FAULT, BYTE_ACCESS and NO_FILE.
 */
#include <stdint.h>

#define WORD(address) (*(volatile uint32_t *)(address))
#define NPU(offset) WORD(0x48102000u + (offset))
#define LOG(level, text) say(level " [executorch:arm_executor_runner.cpp:1 main()] " text "\n")

static uint8_t *const model = (uint8_t *)0x70000000, *const input = (uint8_t *)0x71000000;
static uint8_t *const scratch = (uint8_t *)0x21000000;
__attribute__((used)) static const char backend[] = "EthosUBackend";
static char line[256];
static volatile uint32_t status;

static int call(int number, const void *block)
{
    register int r0 __asm__("r0") = number;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

#define CALL(number, ...) call(number, (uint32_t[]){__VA_ARGS__})

static uint32_t length(const char *text)
{
    const volatile char *end = text;
    while (*end)
        end++;
    return end - text;
}

static void say(const char *text)
{
    CALL(5, CALL(1, (uint32_t)":tt", 8, 3), (uint32_t)text, length(text));
}

static void leave(uint32_t code)
{
    CALL(0x20, 0x20026, code);
}

static uint32_t load(const char *name, uint8_t *to)
{
    uint32_t file = CALL(1, (uint32_t)name, 1, length(name)), size = CALL(0xC, file);
    CALL(6, file, (uint32_t)to, size);
    CALL(2, file);
    return size;
}

/* A block has 32 bytes before it, which begin with its name. */
static uint32_t *block(const char *name, uint32_t size)
{
    for (uint8_t *at = model; at < model + size; at += 16)
        for (uint32_t n = 0; at[n] == name[n]; n++)
            if (!name[n])
                return (uint32_t *)(at + 32);
    LOG("F", "no such block");
    leave(1);
    return 0;
}

/* After the count come six sizes, the element's size and the offset. */
static uint32_t bytes_of(const uint32_t *ports)
{
    return ports[1] * ports[2] * ports[3] * ports[4] * ports[5] * ports[6] * ports[7];
}

static void on_npu(void)
{
    status = NPU(0x04);
    NPU(0x08) = 2;
}

static void on_fault(void)
{
    say("Hard fault. irq=-13, pc=0x10000000\n");
    leave(1);
}

static void drive(const uint32_t *payload, const void *weights)
{
    for (payload++; (*payload & 0xFF) != 2; payload += (*payload & 0xFF) == 1 ? 3 : 1) {
    }
    NPU(0x0C) = 1;
    while (NPU(0x04) & 8) {
    }
    WORD(0xE000E104) = 1 << (56 - 32);
#ifdef NPU_FAULT
    weights = (void *)0x40000000;
#endif
#ifdef BYTE_ACCESS
    *(volatile uint8_t *)0x48102008 = 0;
#endif
    /* Compilers join neighbouring accesses like this. */
    uint32_t low, high;
    __asm__ volatile("strd %0, %1, [%2]" : : "r"(payload + 1), "r"(0), "r"(&NPU(0x10)) : "memory");
    __asm__ volatile("movs r1, #0; mov r0, %0; movs r3, #0; mov r2, %1; stm %2, {r0-r3}"
                     :
                     : "r"(weights), "r"(scratch), "r"(&NPU(0x80))
                     : "r0", "r1", "r2", "r3", "memory", "cc");
    NPU(0x20) = 4 * (*payload >> 16);
    __asm__ volatile("ldrd %0, %1, [%2]" : "=&r"(low), "=&r"(high) : "r"(&NPU(0x20)));
    if (low != 4 * (*payload >> 16) || high != 1)
        LOG("E", "QSIZE and PROT do not read back");
    NPU(0x1C) = 2;
    NPU(0x3C) = 3;
    NPU(0x08) = 1;
    while (!status) {
    }
    if ((status & 0x34) != 0x20) {
        say("E: ethosu_driver.c:1: NPU error(s) occured during inference.\n");
        leave(1);
    }
}

void start(void)
{
    static uint32_t heap[4];
    heap[2] = 1;
    CALL(0x16, (uint32_t)heap);
    if (heap[1] || heap[2]) /* newlib would move the heap's limit and the stack there. */
        on_fault();
#ifdef SILENT
    for (;;) {
    }
#endif
    LOG("I", "Running executor with parameter:");
    CALL(0x15, (uint32_t)line, sizeof line);
    char *values[128], *last = line;
    for (char *at = line; *at; at++)
        if (*at == ' ') {
            *at = 0;
            if (last[0] == '-')
                values[(int)last[1]] = at + 1;
            last = at + 1;
        }
    uint32_t size = load(values['m'], model), given = load(values['i'], input);
#if defined(MISSING_KERNEL)
    say("E [executorch:method.cpp:790 resolve_operator()] Missing operator: [3] aten::cumsum.out\n");
    LOG("F", "In function runner_init(), assert failed");
    leave(255);
#elif defined(HANG)
    for (;;) {
    }
#elif defined(CPU_FAULT)
    __builtin_trap();
#endif
    const uint32_t *in = block("inputs", size), *out = block("outputs", size);
    if (given != bytes_of(in))
        LOG("E", "input size and tensor size mismatch!");
    for (uint32_t n = 0; n < given; n++)
        ((volatile uint8_t *)scratch)[in[8] + n] = input[n];
    drive(block("cmd_data", size), block("weight_data", size));
#ifdef WRONG
    scratch[out[8] + 7] ^= 1;
#endif
#ifndef NO_FILE
    char *name = values['o'];
    volatile char *end = name + length(name);
    for (const char *suffix = "-0.bin"; (*end++ = *suffix++);) {
    }
    uint32_t file = CALL(1, (uint32_t)name, 5, length(name));
    CALL(5, file, (uint32_t)scratch + out[8], bytes_of(out));
    CALL(2, file);
#endif
    LOG("I", "Program complete, exiting.");
    leave(0);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    (void *)0x30080000, start, on_fault, on_fault, [16 + 56] = on_npu,
};
