# find_package(Sframegen) defines
#
#   sframegen_add_table(<target> [FORMAT v1|v2|v3] [COMPACT] [FLAGS <flag>...])
#
# which converts the target's file after each link. -DSFRAMEGEN_ENABLE=OFF opts out.

option(SFRAMEGEN_ENABLE "Add SFrame tables to the targets that ask for them" ON)
set(SFRAMEGEN_FORMAT v2 CACHE STRING "SFrame version for targets that name none")
# In a cross build too, it is the host's program that runs.
find_program(SFRAMEGEN_EXECUTABLE sframegen HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../bin" NO_CMAKE_FIND_ROOT_PATH)

function(sframegen_add_table target)
  cmake_parse_arguments(PARSE_ARGV 1 arg COMPACT FORMAT FLAGS)
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "sframegen_add_table: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  elseif(NOT SFRAMEGEN_ENABLE)
    return()
  elseif(NOT SFRAMEGEN_EXECUTABLE)
    message(FATAL_ERROR "sframegen_add_table: sframegen is not installed; set SFRAMEGEN_EXECUTABLE, or SFRAMEGEN_ENABLE=OFF")
  endif()
  if(NOT arg_FORMAT)
    set(arg_FORMAT "${SFRAMEGEN_FORMAT}")
  endif()
  if(arg_COMPACT)
    list(APPEND arg_FLAGS --compact)
  endif()
  add_custom_command(TARGET "${target}" POST_BUILD VERBATIM
    COMMAND "${SFRAMEGEN_EXECUTABLE}" convert -q --no-sync --format "${arg_FORMAT}" ${arg_FLAGS} -- "$<TARGET_FILE:${target}>")
endfunction()
