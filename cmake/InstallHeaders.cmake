# Installs the public headers, and under lockstep/detail/ just those that they include. The includes are rewritten to
# match, so that names such as base/log.h cannot meet a user's own.
cmake_policy(VERSION 3.25)

file(REMOVE_RECURSE "${staging}")
file(GLOB pending RELATIVE "${source}" "${source}/include/lockstep/*.h")
while(pending)
  list(POP_FRONT pending header)
  string(REGEX REPLACE "^detail/include/lockstep/" "" place "detail/${header}")
  if(EXISTS "${staging}/lockstep/${place}")
    continue()
  endif()
  file(READ "${source}/${header}" text)
  string(REGEX MATCHALL "#include \"[^\"]+" included "${text}")
  list(TRANSFORM included REPLACE "#include \"" "")
  list(APPEND pending ${included})
  string(REPLACE "#include \"" "#include \"lockstep/detail/" text "${text}")
  file(WRITE "${staging}/lockstep/${place}" "${text}")
endwhile()

cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
file(INSTALL "${staging}/lockstep" DESTINATION "${destination}")
