cmake_minimum_required(VERSION 3.18)
project(words C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
# Valgrind 3.19 cannot read the DWARF 5 that clang writes.
add_compile_options(-Wall -Wextra -pedantic -gdwarf-4)

find_program(INSTRBENCH instrbench REQUIRED)
execute_process(
  COMMAND "${INSTRBENCH}" --include-dir
  OUTPUT_VARIABLE INSTRBENCH_INCLUDE_DIR
  OUTPUT_STRIP_TRAILING_WHITESPACE)

add_library(words STATIC words.c)

add_executable(bench_words bench_words.c)
target_include_directories(bench_words PRIVATE "${INSTRBENCH_INCLUDE_DIR}")
target_link_libraries(bench_words PRIVATE words)

set(COUNT "${INSTRBENCH}" exec --baseline "${CMAKE_CURRENT_SOURCE_DIR}/baseline.json")

# `ctest` fails if a region has grown by more than 2%.
enable_testing()
add_test(NAME instructions COMMAND ${COUNT} --limit 2% -- $<TARGET_FILE:bench_words>)

# `cmake --build build --target baseline` writes the baseline, which is then committed.
add_custom_target(baseline COMMAND ${COUNT} --accept -- $<TARGET_FILE:bench_words> VERBATIM)
add_dependencies(baseline bench_words)
