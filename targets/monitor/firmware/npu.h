/* Runs one command stream on an Ethos-U55, U65 or U85. No call waits for the job to end. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { NPU_REGIONS = 8, NPU_EVENTS = 5 };

typedef struct {
    uint32_t stream_address, stream_size, qconfig, regioncfg;
    uint32_t base_count, bases[NPU_REGIONS];
} NpuJob;

typedef enum { NPU_IDLE, NPU_RESETTING, NPU_RUNNING, NPU_ENDED } NpuPhase;

typedef struct {
    NpuPhase phase;
    uint32_t status, qread, prot, cycles_low, cycles_high;
    uint32_t counted; /* A bit for each event that had a counter, and did not overflow it. */
    uint32_t events[NPU_EVENTS];
} NpuReport;

void hilt_npu_attach(uint32_t base);
uint32_t hilt_npu_id(void);
uint32_t hilt_npu_config(void);

/* False if no known NPU is there. `job` must stay as it is until the job ends. */
bool hilt_npu_start(const NpuJob *job);

/* Moves the job on, in less time than the UART takes for a byte. False if there is none. */
bool hilt_npu_step(void);
const NpuReport *hilt_npu_report(void);

/* Resets the NPU if it has a job. The report keeps the phase and registers that it was stopped in. */
void hilt_npu_abort(void);

/* Drops the job without touching the NPU, whose registers may be what faulted. */
void hilt_npu_forget(void);
