/* By these 16 hexadecimal digits the host knows which firmware a board runs. */
#pragma once

#ifndef HILT_BUILD
#define HILT_BUILD "0000000000000000"
#endif
