# In an SDK: add_subdirectory() this folder, link hilt_monitor, and call hilt_serve().
# By itself: cmake -B build && cmake --build build makes build/hilt.elf and build/hilt.bin.
cmake_minimum_required(VERSION 3.15)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    set(HILT_STANDALONE ON)
    set(HILT_CPU cortex-m33 CACHE STRING "The Cortex-M55 and M85 run the M33's code too")
    set(CMAKE_SYSTEM_NAME Generic)
    set(CMAKE_C_COMPILER arm-none-eabi-gcc CACHE STRING "")
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    project(hilt_monitor C)
    set(target_flags -mcpu=${HILT_CPU} -mthumb -mfloat-abi=soft)
    add_compile_options(${target_flags} -O2 -g -ffreestanding -Wall -Wextra)
endif()

set(HILT_PORT "${CMAKE_CURRENT_SOURCE_DIR}/port.c" CACHE FILEPATH "The board's port file")

# The build's name follows the library and the port, so that hilt notices a board which runs an older one.
set(named_by "${HILT_PORT}" "${CMAKE_CURRENT_SOURCE_DIR}/src/build.h")
set(digests "")
foreach(file IN LISTS named_by)
    file(SHA256 "${file}" digest)
    string(APPEND digests ${digest})
endforeach()
string(SHA256 digest ${digests})
string(SUBSTRING ${digest} 0 16 build_name)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${named_by})

add_library(hilt_monitor STATIC
    src/commands.c src/crc.c src/frame.c src/main.c src/npu.c src/session.c src/uart.c "${HILT_PORT}")
set_target_properties(hilt_monitor PROPERTIES C_STANDARD 11)
target_include_directories(hilt_monitor PUBLIC include)
target_compile_definitions(hilt_monitor PRIVATE HILT_BUILD="${build_name}")

if(HILT_STANDALONE)
    set(scripts "${CMAKE_CURRENT_SOURCE_DIR}/memory.ld" "${CMAKE_CURRENT_SOURCE_DIR}/standalone/firmware.ld")
    add_executable(hilt.elf standalone/startup.c)
    set_target_properties(hilt.elf PROPERTIES LINK_DEPENDS "${scripts}")
    target_link_libraries(hilt.elf hilt_monitor gcc)
    list(TRANSFORM scripts PREPEND -T)
    target_link_options(hilt.elf PRIVATE ${target_flags} -nostdlib -Wl,--entry=on_reset ${scripts})
    add_custom_command(TARGET hilt.elf POST_BUILD COMMAND ${CMAKE_OBJCOPY} -O binary hilt.elf hilt.bin VERBATIM)
endif()
