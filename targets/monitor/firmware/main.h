/* The two ways into the main loop. Each starts on an empty stack. */
#pragma once
#include "session.h"

_Noreturn void boot(void);
_Noreturn void resume_after(const CpuFault *fault);
