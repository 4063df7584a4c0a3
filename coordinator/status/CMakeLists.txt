# The page's parts become one string literal.
set(parts page.html page.css plot.js page.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
file(READ page.html page)
foreach(part IN LISTS parts)
  file(READ ${part} contents)
  string(REPLACE "{{${part}}}" "${contents}" page "${page}")
endforeach()
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/coordinator/status/page.inc"
  CONTENT "R\"page(@page@)page\"" @ONLY)

lockstep_library(lockstep_status
  SOURCES http.cpp page.cpp prometheus.cpp report.cpp site.cpp
  PUBLIC lockstep_address PRIVATE Boost::headers nlohmann_json::nlohmann_json)
target_include_directories(lockstep_status PRIVATE "${PROJECT_BINARY_DIR}/generated")
# Beast takes far longer to optimise than these few requests take to run.
target_compile_options(lockstep_status PRIVATE -O1)
set_source_files_properties(http.cpp prometheus.cpp PROPERTIES COMPILE_OPTIONS -O0)
