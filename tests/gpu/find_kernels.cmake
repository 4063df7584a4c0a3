# cmake -DCUOBJDUMP=... -DLIBRARY=... -DSOURCES=folder -P find_kernels.cmake
# Fails unless the library holds machine code for each kernel in the folder's sources, and for CUB's sort.
execute_process(COMMAND "${CUOBJDUMP}" --list-text "${LIBRARY}" OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)

set(kernels DeviceRadixSort)
file(GLOB sources "${SOURCES}/*.cu")
foreach(source IN LISTS sources)
  file(READ "${source}" code)
  string(REGEX MATCHALL "__global__ void [a-z0-9_]+" found "${code}")
  if(NOT found)
    message(FATAL_ERROR "${source} has no kernel")
  endif()
  list(TRANSFORM found REPLACE "__global__ void " "")
  list(APPEND kernels ${found})
endforeach()

foreach(kernel IN LISTS kernels)
  if(NOT listing MATCHES "[0-9]${kernel}")
    message(FATAL_ERROR "${LIBRARY} has no machine code for ${kernel}")
  endif()
endforeach()
list(JOIN kernels ", " names)
message(STATUS "Found ${names}")
