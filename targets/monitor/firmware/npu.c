/*
 * The order of accesses is that of Arm's core driver, with polling in place of its interrupt.
 *
 * Under QEMU the registers are plain memory that a host process serves, late. So each wait is for a value
 * that the previous job cannot have left behind.
 */
#include "npu.h"

#include "hilt.h"

#define NPU(offset) (*(volatile uint32_t *)(base + (offset)))

enum {
    ID = 0x00,
    STATUS = 0x04,
    CMD = 0x08,
    RESET = 0x0C,
    QBASE = 0x10,
    QREAD = 0x18,
    QCONFIG = 0x1C,
    QSIZE = 0x20,
    PROT = 0x24,
    CONFIG = 0x28,
    POWER_CTRL = 0x38,
    REGIONCFG = 0x3C,
    AXI_LIMIT = 0x40,
    MEM_ATTR = 0x40,
    AXI_SRAM = 0x50,
    AXI_EXT = 0x54,
    BASEP = 0x80,
    PMCR = 0x180,
    PMCNTENSET = 0x184,
    PMOVSSET = 0x18C,
    PMOVSCLR = 0x190,
    PMCCNTR = 0x1A0,
    PMCCNTR_CFG = 0x1A8,
    PMEVCNTR = 0x300,
    PMEVTYPER = 0x380,
    U85_PMU_SHIFT = 0x1000,
};

enum { U55, U65, U85 };
enum { RUNNING = 1, IRQ_RAISED = 2, BUS_FAULT = 4, IN_RESET = 8, PARSE_ERROR = 16, END_REACHED = 32 };
enum { U55_U65_FAULTS = 0x194, U85_FAULTS = 0x314 };
enum { START = 1, CLEAR_IRQ = 2, ALLOW_GATING = 0xC };
enum { PRIVILEGED = 1, NON_SECURE = 2, PROT_LEVELS = 3 };
enum { PMU_ENABLE = 1, PMU_ZERO_EVENTS = 2, PMU_ZERO_CYCLES = 4 };
enum { IDLE = 32, ACTIVE = 35, SRAM_READ = 130, SRAM_WRITE = 135, EXT_READ = 386, EXT_WRITE = 391 };
enum { MAX_RESET_POLLS = 100000 };

/* A U55 or U65 has counters for the first four. */
static const uint16_t EVENTS[NPU_EVENTS] = {ACTIVE, SRAM_READ, SRAM_WRITE, EXT_READ, EXT_WRITE};

static uint32_t base, product;
static const NpuJob *job; /* Null when there is none to move on. */
static NpuReport report;

void hilt_npu_attach(uint32_t new_base)
{
    base = new_base;
    hilt_npu_forget();
}

uint32_t hilt_npu_id(void)
{
    return NPU(ID);
}

uint32_t hilt_npu_config(void)
{
    return NPU(CONFIG);
}

static uint32_t level(void)
{
    return PRIVILEGED | (hilt_board.is_non_secure ? NON_SECURE : 0);
}

static uint32_t pmu(uint32_t offset)
{
    return product == U85 ? offset + U85_PMU_SHIFT : offset;
}

static void command(uint32_t bits)
{
    NPU(CMD) = (NPU(CMD) & ALLOW_GATING) | bits;
}

static void set_address(uint32_t offset, uint32_t address)
{
    NPU(offset) = address;
    if (product != U55)
        NPU(offset + 4) = 0;
}

/* The core driver's default limits. Selectors 0 and 1 lead to SRAM, 2 and 3 to external memory. */
static void set_up_buses(void)
{
    if (product == U85) {
        for (uint32_t n = 0; n < 4; n++)
            NPU(MEM_ATTR + 4 * n) = n < 2 ? 0 : 4;
        NPU(AXI_SRAM) = 0x00020F0B;
        NPU(AXI_EXT) = 0x00021F3F;
        NPU(POWER_CTRL) = 0;
    } else {
        for (uint32_t n = 0; n < 4; n++)
            NPU(AXI_LIMIT + 4 * n) = product == U55 ? 0x0F1F0000 : 0x1F3F0000;
    }
}

static uint32_t event_count(void)
{
    return product == U85 ? NPU_EVENTS : 4;
}

/* The counters keep their state only while the power is held on. */
static void start_counters(void)
{
    uint32_t counters = 1u << 31 | ((1u << event_count()) - 1);
    NPU(pmu(PMCR)) = PMU_ENABLE;
    NPU(pmu(PMCCNTR_CFG)) = IDLE << 16 | ACTIVE; /* Or it would count the set-up and the polling too. */
    for (uint32_t n = 0; n < event_count(); n++)
        NPU(pmu(PMEVTYPER) + 4 * n) = EVENTS[n];
    NPU(pmu(PMOVSCLR)) = counters;
    NPU(pmu(PMCNTENSET)) = counters;
    NPU(pmu(PMCR)) = PMU_ENABLE | PMU_ZERO_EVENTS | PMU_ZERO_CYCLES;
}

static void read_counters(void)
{
    report.cycles_low = NPU(pmu(PMCCNTR));
    report.cycles_high = NPU(pmu(PMCCNTR) + 4) & 0xFFFF;
    for (uint32_t n = 0; n < event_count(); n++)
        report.events[n] = NPU(pmu(PMEVCNTR) + 4 * n);
    report.counted = ~NPU(pmu(PMOVSSET)) & ((1u << event_count()) - 1);
}

static void launch(void)
{
    set_up_buses();
    NPU(CMD) = 0; /* Holds clock and power on. */
    start_counters();

    set_address(QBASE, job->stream_address);
    NPU(QSIZE) = job->stream_size;
    NPU(QCONFIG) = job->qconfig;
    for (uint32_t n = 0; n < job->base_count; n++)
        set_address(BASEP + 8 * n, job->bases[n]);
    NPU(REGIONCFG) = job->regioncfg;

    __asm__ volatile("dsb" ::: "memory");
    command(START);
    report.phase = NPU_RUNNING;
}

/* Waits, because no register but STATUS may be read during a reset, and a greeting reads two. */
static void reset_after_failure(void)
{
    NPU(RESET) = level();
    for (uint32_t polls = 0; polls < MAX_RESET_POLLS && NPU(STATUS) & IN_RESET; polls++) {
    }
}

static void finish(void)
{
    command(CLEAR_IRQ);
    report.status = NPU(STATUS);
    report.qread = NPU(QREAD);
    read_counters();
    report.phase = NPU_ENDED;
    job = 0;
    NPU(CMD) = ALLOW_GATING;

    uint32_t faults = product == U85 ? U85_FAULTS : U55_U65_FAULTS;
    if ((report.status & (faults | END_REACHED)) != END_REACHED)
        reset_after_failure();
}

bool hilt_npu_start(const NpuJob *new_job)
{
    product = hilt_npu_config() >> 28;
    if (product > U85 || hilt_npu_id() == 0)
        return false;
    job = new_job;
    report.phase = NPU_RESETTING;
    report.status = report.qread = report.prot = report.cycles_low = report.cycles_high = report.counted = 0;
    NPU(RESET) = level();
    return true;
}

bool hilt_npu_step(void)
{
    if (!job)
        return false;
    report.status = NPU(STATUS);
    if (report.phase == NPU_RUNNING) {
        if (report.status & IRQ_RAISED)
            finish();
    } else if (!(report.status & (RUNNING | IRQ_RAISED | BUS_FAULT | IN_RESET | PARSE_ERROR | END_REACHED))) {
        report.prot = NPU(PROT);
        if ((report.prot & PROT_LEVELS) == level())
            launch();
    }
    return true;
}

const NpuReport *hilt_npu_report(void)
{
    return &report;
}

void hilt_npu_abort(void)
{
    if (!job)
        return;
    job = 0;
    if (report.phase == NPU_RUNNING) {
        report.status = NPU(STATUS);
        report.qread = NPU(QREAD);
        reset_after_failure();
    }
}

void hilt_npu_forget(void)
{
    job = 0;
    report.phase = NPU_IDLE;
}
