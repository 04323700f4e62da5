/* What the host can ask for. */
#pragma once
#include "frame.h"

typedef enum { HELLO = 1, WRITE, READ, FILL, CHECKSUM, START_JOB, POLL_JOB, ABORT_JOB, LOAD, STORE } Command;

typedef enum {
    OK,
    DAMAGED,
    UNKNOWN_RUN,
    OTHER_VERSION,
    BAD_REQUEST,
    OUT_OF_RANGE,
    NO_NPU,
    CPU_FAULT,
    NO_FILE,
} Status;

typedef struct {
    uint32_t size;
    uint8_t bytes[MAX_DATA];
} Answer;

void hilt_answer_word(Answer *answer, uint32_t word);

/* `answer` comes empty. */
Status hilt_execute(const Frame *request, Answer *answer);
