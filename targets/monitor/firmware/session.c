#include "session.h"

#include <stdbool.h>

#include "commands.h"

static Frame reply; /* The last one, kept for a repeated request. Its run is 0 until the first greeting. */
static Answer answer;
static bool executing;
static const HiltCpuFault *unreported_fault;

static void refuse(Status status, uint32_t run, uint16_t sequence)
{
    Frame refusal = {PROTOCOL_VERSION, (uint8_t)status, sequence, run, answer.bytes, 0};
    hilt_frame_send(&refusal);
}

static void send_reply(Status status)
{
    executing = false;
    reply.version = PROTOCOL_VERSION;
    reply.code = (uint8_t)status;
    reply.payload = answer.bytes;
    reply.size = answer.size;
    hilt_frame_send(&reply);
}

static void send_fault(const HiltCpuFault *fault)
{
    unreported_fault = 0;
    answer.size = 0;
    hilt_answer_word(&answer, fault->cfsr);
    hilt_answer_word(&answer, fault->hfsr);
    hilt_answer_word(&answer, fault->pc);
    hilt_answer_word(&answer, fault->mmfar);
    hilt_answer_word(&answer, fault->bfar);
    send_reply(CPU_FAULT);
}

static void serve_new(const Frame *request)
{
    reply.run = request->run;
    reply.sequence = request->sequence;
    if (unreported_fault) {
        send_fault(unreported_fault);
        return;
    }
    answer.size = 0;
    executing = true;
    send_reply(hilt_execute(request, &answer));
}

static void serve(const Frame *request)
{
    if (request->run != 0 && request->run == reply.run) {
        uint16_t ahead = (uint16_t)(request->sequence - reply.sequence);
        if (ahead == 0)
            hilt_frame_send(&reply);
        else if (ahead < 0x8000)
            serve_new(request);
    } else if (request->run != 0 && request->code == HELLO) {
        unreported_fault = 0;
        serve_new(request);
    } else {
        refuse(UNKNOWN_RUN, request->run, request->sequence);
    }
}

void hilt_session_receive(uint8_t byte)
{
    Frame request;
    FrameEvent event = hilt_frame_receive(byte, &request);
    if (event == FRAME_WHOLE)
        serve(&request);
    else if (event == FRAME_DAMAGED)
        refuse(DAMAGED, reply.run, reply.sequence);
}

void hilt_session_report_fault(const HiltCpuFault *fault)
{
    if (executing)
        send_fault(fault);
    else
        unreported_fault = fault;
}
